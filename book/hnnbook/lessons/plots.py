"""Panels that draw whatever a lesson's own functions return."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from torch import Tensor

from hnnbook.disk import ball_panel, colours, draw_points, draw_regions, square_panel
from hnnbook.report.style import legend_below, panel

_DASHES = ("-", "--", ":", "-.")
_GRID_LINES = 9


def curves(x: ArrayLike, lines: Mapping[str, ArrayLike], labels: Sequence[str], **of: Any) -> Axes:
    """Named lines over one x, told apart by colour and by dashes. `of` goes to `Axes.set`."""
    axes = panel(*labels)
    for (name, y), colour, dashes in zip(lines.items(), colours(len(lines)), cycle(_DASHES)):
        axes.plot(np.asarray(x), np.asarray(y), dashes, color=colour, label=name)
    axes.set(**of)
    if len(lines) > 1:
        legend_below(axes)
    return axes


def histories(
    runs: Mapping[str, pd.DataFrame], x: str, y: str, labels: Sequence[str], **of: Any
) -> Axes:
    """`curves` of one column, from runs that were logged at the same steps."""
    steps = next(iter(runs.values()))[x]
    axes = curves(steps, {name: run[y] for name, run in runs.items()}, labels, **of)
    axes.locator_params("x", integer=True, nbins=6)
    return axes


def grids(
    curvatures: Sequence[float], mapped: Callable[[Tensor, float], Tensor], half_width: float
) -> list[Axes]:
    """For each c, where `mapped(points, c)` takes a square grid about the origin."""
    across, along = (torch.linspace(-half_width, half_width, n) for n in (_GRID_LINES, 81))
    upright = torch.cartesian_prod(across, along).view(_GRID_LINES, -1, 2)
    panels = []
    for c in curvatures:
        axes, _ = ball_panel(c, curvatures)
        for line in mapped(torch.cat([upright, upright.flip(-1)]), c):
            axes.plot(*line.T, color=colours(1)[0], linewidth=0.8)
        axes.plot(*mapped(torch.zeros(1, 2), c).T, "o", color="black", markersize=4)
        panels.append(axes)
    return panels


def landscape(
    loss: Callable[[Tensor], Tensor],
    paths: Mapping[str, Tensor],
    across: tuple[float, float],
    up: tuple[float, float],
) -> Axes:
    """Optimisers' paths over the contours of `loss`, which takes a batch of pairs of weights."""
    axes, palette = panel("w₁", "w₂"), colours(len(paths))
    x, y = torch.linspace(*across, 150), torch.linspace(*up, 150)
    heights = loss(torch.cartesian_prod(x, y)).view(len(x), len(y)).T
    axes.contourf(x, y, heights**0.25, 14, cmap="Greys", alpha=0.55)
    # The first path goes on top, since the others may run along it.
    for order, ((name, path), colour) in enumerate(zip(paths.items(), palette, strict=True)):
        axes.plot(*path.T, color=colour, linewidth=1, label=name, zorder=3 - order / len(paths))
        axes.plot(*path[-1], "o", color=colour, markeredgecolor="black", markersize=7, zorder=4)
    axes.set(xlim=across, ylim=up)
    axes.grid(False)
    legend_below(axes)
    return axes


def regions(
    logits: Callable[[Tensor], Tensor], u: Tensor, y: Tensor, names: Sequence[str], title: str
) -> Axes:
    """Labelled features, on the classes that `logits` predicts."""
    axes = square_panel("u", 1.05 * float(u.abs().max()), title, size=(3.4, 3.6))
    draw_regions(axes, logits, names=names)
    draw_points(axes, u, y, len(names))
    return axes
