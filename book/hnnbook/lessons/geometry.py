"""The pictures of the ball and its classifiers that need no data."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from hnnbook.disk import (
    ball_panel,
    colours,
    draw_regions,
    draw_rim,
    geodesic,
    shrinkage,
    square_panel,
)
from hnnbook.report.markup import Html, figure, table
from hnnbook.theory.rescaling import at_curvature
from hnnlib.datasets.tree import tree_nodes
from hnnlib.nn.geometry import distance, expmap0, logmap, project
from hnnlib.nn.head import HyperbolicHead
from hnnlib.nn.layers import set_curvature
from hnnlib.nn.mlr import mlr_logits

TRIANGLE = torch.tensor([[-0.75, -0.45], [0.8, -0.3], [0.05, 0.85]], dtype=torch.float64)
SHIFTS = torch.tensor([[0.7, 0.1], [-0.35, 0.6], [-0.1, -0.3]], dtype=torch.float64)
NORMALS = torch.tensor([[1.5, 0.3], [-0.6, 0.9], [-0.3, -0.6]], dtype=torch.float64)
#: Logits that differ by less than this differ by rounding alone.
SAME_LOGITS = 1e-9
_FEATURE_RANGE = 2.5


def angle_sum(corners: Tensor, c: float) -> float:
    """In degrees. The ball is conformal, so its angles are those that the eye sees."""
    sides = [logmap(corners, corners.roll(step, 0), c) for step in (1, -1)]
    return math.degrees(torch.cosine_similarity(sides[0], sides[1]).acos().sum())


def geodesics(curvatures: Sequence[float], path: Callable[..., Tensor] = geodesic) -> Html:
    panels, corners = [], TRIANGLE * shrinkage(curvatures)
    for c in curvatures:
        axes, _ = ball_panel(c, curvatures)
        for start, end in zip(corners, corners.roll(1, 0), strict=True):
            side = path(start, end, c, points=61)
            axes.plot(*side.T, color=colours(1)[0], marker="o", markersize=3, markevery=6)
        panels.append(axes)
    rows = pd.DataFrame(
        {
            "c": c,
            "Perimeter": float(distance(corners, corners.roll(1, 0), c).sum()),
            "Sum of angles (°)": angle_sum(corners, c),
        }
        for c in map(float, curvatures)
    )
    return figure(
        *panels,
        caption="Geodesics between the same three points. Dots cut each side into ten equal "
        "lengths, and the circle is the ball's rim.",
        alt=[f"A triangle of geodesics at c = {c:g}." for c in curvatures],
    ) + table(rows, caption="The triangle.", formats={"Perimeter": ".1f", rows.columns[2]: ".0f"})


def tree() -> Html:
    nodes, axes = tree_nodes(), square_panel("x", 1.03, "c = 1", size=(3.6, 3.6))
    draw_rim(axes, 1)
    for name, node in nodes.items():
        if parent := name.rpartition("/")[0]:
            axes.plot(*geodesic(nodes[parent], node, 1, 12).T, color=colours(1)[0], linewidth=0.9)
    x, y = torch.stack(list(nodes.values())).T
    axes.scatter(x, y, s=5, color="black", zorder=3)
    return figure(
        axes,
        caption=f"A tree of {len(nodes)} nodes. All its edges have the same hyperbolic length.",
        alt="A tree that branches from the centre of a disk, its edges shrinking towards the rim.",
    )


def _example_logits(x: Tensor, c: float) -> Tensor:
    return mlr_logits(x, expmap0(SHIFTS, c), NORMALS, c)


def boundaries_in_ball(
    curvatures: Sequence[float], logits: Callable[[Tensor, float], Tensor] = _example_logits
) -> Html:
    def inside(x: Tensor, c: float) -> Tensor:
        return logits(project(x, c), c)

    panels = []
    for c in curvatures:
        axes, rim = ball_panel(c, curvatures)
        draw_regions(axes, partial(inside, c=c), rim, lines=True)
        panels.append(axes)
    return figure(
        *panels,
        caption="One set of weights, seen in the ball. Each line is a class's hyperplane, where "
        "its logit is zero. The shading is the predicted class.",
        alt=[f"Three hyperplanes and class regions in the ball of c = {c:g}." for c in curvatures],
    )


def example_head(clip: float | None) -> HyperbolicHead:
    """The classifier of the pictures at c = 1, behind a projection that starts as the identity."""
    with torch.random.fork_rng([]):
        head = HyperbolicHead(2, 3, dim=2, clip=clip, shift_scale=1.0).double()
    projection = {"projection.weight": torch.eye(2), "projection.bias": torch.zeros(2)}
    head.load_state_dict(head.state_dict() | projection | {"shift": SHIFTS, "normal": NORMALS})
    return head


def rescaled(head: HyperbolicHead, c: float) -> Html:
    """`head` beside its rescaled twin at c, and beside a copy that lacks a part of the change."""
    twin = at_curvature(head, c)
    if head.clip is None:
        partial_twin, lacking = copy.deepcopy(head), "same weights"
        set_curvature(partial_twin, c)
    else:
        partial_twin, lacking = copy.deepcopy(twin), "rescaled but for r"
        partial_twin.clip = head.clip
    heads = {"original": head, "rescaled": twin, lacking: partial_twin}
    panels, rows = [], []
    for name, shown in heads.items():
        radius = "" if shown.clip is None else f", r = {float(shown.clip):.3g}"
        settings = f"c = {float(shown.c):g}{radius}"
        panels.append(square_panel("input", _FEATURE_RANGE, f"{settings}\n{name}"))
        draw_regions(panels[-1], shown, lines=True)
        gap = logit_gap(head, shown)
        text = "none, to rounding" if gap < SAME_LOGITS else f"{gap:.2g}"
        rows.append({"Head": f"{settings}, {name}", "Largest change of a logit": text})
    return figure(
        *panels,
        caption=f"Class regions of three {'plain' if head.clip is None else 'clipped'} heads, "
        "over the same inputs. The second is the first, rescaled for another c.",
        alt=[f"Class regions of the head with {row['Head']}." for row in rows],
    ) + table(pd.DataFrame(rows[1:]), caption="Against the original, over the square shown.")


@torch.no_grad()
def logit_gap(first: HyperbolicHead, second: HyperbolicHead) -> float:
    ticks = torch.linspace(-_FEATURE_RANGE, _FEATURE_RANGE, 21, dtype=torch.float64)
    inputs = torch.cartesian_prod(ticks, ticks)
    return float((first(inputs) - second(inputs)).abs().max())
