"""Tables, figures and statistics for notebooks. Needs the `book` extra."""

import warnings

# Without ipywidgets tqdm falls back on text bars, which serve as well, and warns on first import.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")
    import tqdm.auto  # noqa: F401

from hnnlib.report.frames import paired_difference, summarise, to_frame
from hnnlib.report.intervals import Interval, mean_interval, paired_interval
from hnnlib.report.markup import Html, bullets, figure, folded, paragraph, table
from hnnlib.report.style import PALETTE, arm, literal, panel, use_style

__all__ = [
    "PALETTE",
    "Html",
    "Interval",
    "arm",
    "bullets",
    "figure",
    "folded",
    "literal",
    "mean_interval",
    "paired_difference",
    "paired_interval",
    "panel",
    "paragraph",
    "summarise",
    "table",
    "to_frame",
    "use_style",
]
# These are the book's own, and `hnnlib._moved` serves them here.
__all__ += ["claims_table", "read_parameters", "visible_progress"]
__all__ += ["accuracy_gap", "curve_panel", "training_curves"]
