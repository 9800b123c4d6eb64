"""Tables, figures and statistics for notebooks. Needs the `book` extra."""

import warnings

# Without ipywidgets tqdm falls back on text bars, which serve as well, and warns on first import.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")
    import tqdm.auto  # noqa: F401

from hnnbook.report.frames import paired_difference, summarise, to_frame
from hnnbook.report.intervals import Interval, mean_interval, paired_interval
from hnnbook.report.markup import Html, bullets, figure, folded, paragraph, table
from hnnbook.report.style import PALETTE, arm, literal, panel, use_style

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
