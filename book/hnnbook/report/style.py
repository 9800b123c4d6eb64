"""The book's look: one name and one colour for each arm, and panels with labelled axes."""

import textwrap
from collections.abc import Mapping
from typing import Any

import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Paul Tol's colour-blind-safe "muted" scheme and his orange. Flat space is grey and black.
_ARMS = {
    ("euclidean", "sgd"): ("Euclidean", "#999999"),
    ("euclidean", "sam"): ("Euclidean + SAM", "#000000"),
    ("hnn", "sgd"): ("HNN", "#DDCC77"),
    ("hnn", "sam"): ("HNN + SAM", "#999933"),
    ("clipped", "sgd"): ("Clipped HNN", "#88CCEE"),
    ("clipped", "sam"): ("Clipped HNN + SAM", "#332288"),
    ("clipped", "joint"): ("Joint c", "#44AA99"),
    ("hnn", "joint"): ("Joint c, unclipped", "#117733"),
    ("clipped", "paper"): ("The paper's method", "#AA4499"),
    ("hnn", "paper"): ("The paper's method, unclipped", "#882255"),
    ("clipped", "learned"): ("Learned c", "#EE7733"),
    ("hnn", "learned"): ("Learned c, unclipped", "#CC6677"),
}

#: Each arm's colour, in the order of tables and legends. Pass it to seaborn as `palette`.
PALETTE = dict(_ARMS.values())

#: Inches. Two such panels sit side by side on a page, and one fills a phone.
PANEL_SIZE = (3.6, 2.7)

#: It ships with matplotlib, so figures are the same on every machine.
FONT = "DejaVu Sans"


def arm(settings: Mapping[str, Any]) -> str:
    """The name of a run's geometry and method.

    >>> arm({"geometry": "euclidean", "method": "learned"})
    'Euclidean + SAM'
    """
    geometry, method = settings["geometry"], settings["method"]
    if geometry == "euclidean" and method != "sgd":
        method = "sam"
    return _ARMS.get((geometry, method), (f"{geometry}, {method}",))[0]


def use_style() -> None:
    """Set matplotlib's global style to the book's. `panel` does this by itself."""
    sns.set_theme("paper", "whitegrid", "colorblind", font=FONT, font_scale=1.05)


def panel(xlabel: str, ylabel: str, *, size: tuple[float, float] = PANEL_SIZE) -> Axes:
    """Labelled axes on a figure of their own, which only `figure` shows."""
    use_style()
    axes = Figure(figsize=size, layout="constrained").add_subplot()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    return axes


def literal(name: object, width: int = 24) -> str:
    r"""A label of at most `width` characters that matplotlib does not read as mathematics.

    >>> print(literal("$5 to $9"))
    \$5 to \$9
    """
    text = " ".join(str(name).split())
    if len(text) > width:  # long names tend to differ at their ends
        text = f"{text[: width // 2]}…{text[len(text) - (width - 1) // 2 :]}"
    return text.replace("$", r"\$")


def wrapped(title: str, width: int = 38) -> str:
    """A panel's title, on as many lines as it needs."""
    return "\n".join(literal(line, width) for line in textwrap.wrap(title, width, max_lines=3))


def legend_below(axes: Axes, columns: int = 2) -> None:
    """Name a panel's labelled lines under it, where the names cover nothing."""
    handles, labels = axes.get_legend_handles_labels()
    if (inside := axes.get_legend()) is not None:
        inside.remove()
    drawing = axes.get_figure(root=True)
    if labels and drawing is not None:
        drawing.set_figheight(drawing.get_figheight() + 0.1 + 0.18 * -(-len(labels) // columns))
        look: dict[str, Any] = {"frameon": False, "fontsize": "small", "columnspacing": 1}
        drawing.legend(handles, labels, loc="outside lower center", ncols=columns, **look)
