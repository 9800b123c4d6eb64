"""Drawing in the plane: the ball's rim, geodesics, and a classifier's regions."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import seaborn as sns
import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Circle, Patch
from numpy.typing import ArrayLike
from torch import Tensor

from hnnbook.report.style import literal, panel
from hnnlib.nn.geometry import expmap, logmap

Colour = tuple[float, float, float]

#: Inches. Three such panels sit side by side on a page.
SQUARE = (2.45, 2.6)
_GRID_SIDE = 240
#: No more colours than this can be told apart, so a key names no more classes.
_MAX_KEY = 10
#: Inches.
_KEY_ROW = 0.18
#: seaborn's own order has two oranges among its first four.
_DISTINCT_FIRST = (0, 1, 2, 7, 4, 9, 3, 8, 5, 6)


def colours(count: int) -> list[Colour]:
    """Safe for colour-blind readers, as far as ten colours go."""
    if count > len(_DISTINCT_FIRST):
        return list(sns.color_palette("husl", count))
    palette = sns.color_palette("colorblind")
    return [palette[index] for index in _DISTINCT_FIRST[:count]]


def pale(colour: Colour) -> Colour:
    red, green, blue = (0.72 + 0.28 * part for part in colour)
    return red, green, blue


def square_panel(
    symbol: str, half_width: float, title: str, size: tuple[float, float] = SQUARE
) -> Axes:
    axes, limits = panel(f"{symbol}₁", f"{symbol}₂", size=size), (-half_width, half_width)
    axes.set(xlim=limits, ylim=limits, aspect="equal", title=title)
    axes.locator_params(nbins=4)
    axes.grid(False)
    return axes


def draw_rim(axes: Axes, radius: float) -> Circle:
    rim = Circle((0, 0), radius, fill=False, edgecolor="black", linewidth=1, zorder=3)
    axes.add_patch(rim)
    return rim


def shrinkage(curvatures: Sequence[float]) -> float:
    """What to multiply the unit disk by, so that it lies within each of these balls."""
    return max([1.0, *curvatures]) ** -0.5


def ball_panel(c: float, curvatures: Sequence[float]) -> tuple[Axes, Circle | None]:
    """One of a row of balls that share a scale, and its rim if it has one."""
    axes = square_panel("x", 1.5 * shrinkage(curvatures), f"c = {c:g}")
    return axes, draw_rim(axes, c**-0.5) if c else None


def draw_points(axes: Axes, points: ArrayLike, labels: ArrayLike, classes: int) -> None:
    x, y = np.asarray(points, dtype=float).T
    palette = np.array(colours(classes))
    axes.scatter(x, y, c=palette[np.asarray(labels)], s=9, linewidths=0, zorder=4)


def geodesic(start: Tensor, end: Tensor, c: float, points: int = 60) -> Tensor:
    """Equally spaced points of the shortest path."""
    shares = torch.linspace(0, 1, points, dtype=start.dtype)[:, None]
    return expmap(start, shares * logmap(start, end, c), c)


@torch.no_grad()
def draw_regions(
    axes: Axes,
    logits: Callable[[Tensor], Tensor],
    rim: Circle | None = None,
    lines: bool = False,
    names: Sequence[str] = (),
) -> None:
    """Shade each point by its class, with a key. With `lines`, draw where each logit is zero."""
    low, high = axes.get_xlim()
    ticks = torch.linspace(low, high, _GRID_SIDE, dtype=torch.float64)
    values = logits(torch.cartesian_prod(ticks, ticks).flip(1)).view(_GRID_SIDE, _GRID_SIDE, -1)
    strong = colours(values.shape[-1])
    image = axes.imshow(
        values.argmax(-1).numpy(),
        cmap=ListedColormap([pale(colour) for colour in strong]),
        clim=(-0.5, len(strong) - 0.5),
        extent=(low, high, low, high),
        origin="lower",
        interpolation="nearest",
    )
    image.set_clip_path(rim or axes.patch)
    for index, colour in enumerate(strong if lines else []):
        line = axes.contour(ticks, ticks, values[..., index], [0], colors=[colour], linewidths=1.4)
        line.set_clip_path(rim or axes.patch)
    draw_key(axes, names or [f"Class {number}" for number in range(1, len(strong) + 1)])


def draw_key(axes: Axes, names: Sequence[str]) -> None:
    """The classes' colours, under the panel. The figure grows to hold them."""
    labels = [literal(name, 12) for name in names[:_MAX_KEY]]
    patches = [Patch(facecolor=pale(colour), edgecolor=colour) for colour in colours(len(names))]
    drawing = axes.get_figure(root=True)
    assert drawing is not None
    title = f"The first {_MAX_KEY} of {len(names)} classes" if len(names) > _MAX_KEY else None
    fitting = int(drawing.get_figwidth() / (0.3 + 0.06 * max(map(len, labels))))
    rows = math.ceil(len(labels) / fitting)
    drawing.set_figheight(drawing.get_figheight() + _KEY_ROW * (rows + bool(title)))
    drawing.legend(
        patches[:_MAX_KEY],
        labels,
        title=title,
        loc="outside lower center",
        ncols=math.ceil(len(labels) / rows),
        fontsize="small",
        frameon=False,
        handlelength=1,
        handletextpad=0.4,
        columnspacing=1,
    )
