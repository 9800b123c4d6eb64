"""The look of the chapters' tables and figures, on the page and in a paper."""

from pathlib import Path
from typing import Any
from zlib import crc32

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter
from pandas.io.formats.style import Styler

from hnnbook.disk import colours

#: Baselines are light, controls are dark, and the paper's method is warm. Paul Tol's colours.
COLOURS = {
    **{"ENNs": "#999999", "HNNs": "#DDCC77", "C-HNNs": "#88CCEE"},
    **{"SAM+HNNs": "#117733", "SAM+C-HNNs": "#332288", "SAM alone": "#000000"},
    **{"SAM+flat HNNs": "#000000", "SAM+flat C-HNNs": "#000000"},
    **{"Ours+HNNs": "#AA4499", "Ours+C-HNNs": "#EE7733", "Ours": "#CC3311"},
    **{"SGD, c = 0.01": "#88CCEE", "SAM, c = 0.01": "#44AA99", "hnnlib's learner": "#CC6677"},
    **{"A flat model": "#999999", "The best fixed c": "#332288"},
    **{"c trained like a weight": "#88CCEE", "c always rises": "#DDCC77"},
}
#: A line is the mean over seeds, and its band spans them.
LINES: dict[str, Any] = {
    "kind": "line",
    "errorbar": ("pi", 100),
    "err_kws": {"alpha": 0.15, "linewidth": 0},
}
HISTOGRAM: dict[str, Any] = {"bins": 20, "log_scale": True, "element": "step", "alpha": 0.08}
# Each method's bars sum to 100%, or one with more seeds would stand taller.
HISTOGRAM |= {"stat": "percent", "common_norm": False}


def panels(points: pd.DataFrame, col: str = "panel", row: str | None = None) -> dict[str, Any]:
    """Return seaborn's keywords for a grid of panels, with a colour for each method."""
    return _by_method(points) | {
        "col": col,
        "row": row,
        "col_wrap": None if row else min(points[col].nunique(), 3),
        "height": 2.4,
        "aspect": 1.15 if points[col].nunique() > 2 else 1.5,
        "facet_kws": {"sharex": False, "sharey": False},
    }


def two_rows(points: pd.DataFrame) -> tuple[Figure, dict[str, Any], dict[str, Any]]:
    """Return a figure, its two axes for each panel of `points`, and seaborn's keywords for them."""
    look, titles = _by_method(points), points.panel.unique()
    size = (max(3.6 * len(titles), 4.5), 4.9)
    figure, axes = plt.subplots(2, len(titles), figsize=size, squeeze=False, layout="constrained")
    for above, title in zip(axes[0], titles, strict=True):
        above.set_title(title)
    lines = [Line2D([], [], color=colour, label=name) for name, colour in look["palette"].items()]
    figure.legend(handles=lines, loc="outside upper center", ncols=len(titles) + 1, frameon=False)
    return figure, dict(zip(titles, axes.T, strict=True)), look | {"legend": False}


def _by_method(points: pd.DataFrame) -> dict[str, Any]:
    methods = list(points.method.unique())
    known = set(methods) <= COLOURS.keys()
    chosen = map(COLOURS.get, methods) if known else colours(len(methods))
    return {"hue": "method", "palette": dict(zip(methods, chosen, strict=True))}


def finished(grid: sns.FacetGrid | Figure) -> Figure:
    """Return the figure with plain titles, and its legend above the panels."""
    for axes in grid.axes if isinstance(grid, Figure) else grid.figure.axes:
        low, high = axes.get_xlim()
        if axes.get_xscale() == "log" and high < 30 * low:  # its minor labels would overlap
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
    if isinstance(grid, Figure):
        return grid
    has_rows = bool(grid.row_names)
    grid.set_titles("{row_name}\n{col_name}" if has_rows else "{col_name}")
    if grid.legend is not None:
        above = {"bbox_to_anchor": (0.5, 1), "ncols": 3, "title": None, "frameon": False}
        sns.move_legend(grid, "lower center", **above)
    if any(axes.get_xlabel() == "Epoch" for axes in grid.axes.flat):
        for axes in grid.axes.flat:
            axes.locator_params("x", integer=True)
    columns = min(grid.axes.flat[0].get_gridspec().ncols, 3)
    grid.figure.set_figwidth({1: 5.0, 2: 7.2, 3: 8.0}[columns])  # the legend's room is the panels'
    grid.figure.tight_layout()
    return grid.figure


def styled(table: pd.DataFrame, escape: str = "html") -> Styler:
    """Return a Styler whose cells and headings stay text."""
    # A random id would change the notebook at every execution.
    style = Styler(table, uuid=str(crc32(table.to_csv().encode())), cell_ids=False)
    style = style.format(escape=escape, na_rep="")
    return style.format_index(escape=escape).format_index(escape=escape, axis="columns")


def export(item: pd.DataFrame | Figure, caption: str, stem: Path) -> None:
    """Write a table as CSV and as a booktabs tabular, or a figure as PDF."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(item, Figure):
        item.savefig(f"{stem}.pdf", bbox_inches="tight", metadata={"CreationDate": None})
        return
    item.to_csv(f"{stem}.csv", index_label="row" if item.columns.nlevels == 1 else None)
    form: dict[str, Any] = {"column_format": "l" + "r" * item.shape[1], "multicol_align": "c"}
    tabular = styled(item, "latex").to_latex(hrules=True, **form)
    Path(f"{stem}.tex").write_text(f"% {caption}\n" + tabular.replace("±", r"$\pm$"), "utf-8")
