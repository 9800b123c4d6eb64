"""Tables, figures and statistics for notebooks. Needs the `book` extra."""

import warnings

# Without ipywidgets tqdm falls back on text bars, which serve as well, and warns on first import.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")
    import tqdm.auto  # noqa: F401

from hnnlib.report.curves import curve_panel, training_curves
from hnnlib.report.frames import paired_difference, summarise, to_frame
from hnnlib.report.intervals import Interval, accuracy_gap, mean_interval, paired_interval
from hnnlib.report.markup import Html, bullets, figure, folded, paragraph, table
from hnnlib.report.parameters import read_parameters
from hnnlib.report.progress import visible_progress
from hnnlib.report.style import PALETTE, arm, literal, panel, use_style

__all__ = [
    "PALETTE",
    "Html",
    "Interval",
    "accuracy_gap",
    "arm",
    "bullets",
    "claims_table",  # served by hnnlib._moved
    "curve_panel",
    "figure",
    "folded",
    "literal",
    "mean_interval",
    "paired_difference",
    "paired_interval",
    "panel",
    "paragraph",
    "read_parameters",
    "summarise",
    "table",
    "to_frame",
    "training_curves",
    "use_style",
    "visible_progress",
]
