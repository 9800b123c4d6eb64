"""The classes' tree, drawn where the model puts the classes."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from hnnbook.class_tree import ClassTree, Lineage
from hnnbook.disk import colours, geodesic
from hnnbook.report.markup import Html, figure
from hnnbook.report.style import panel
from hnnbook.training_report.classes import disk_window, figure_labels, measured, whole_disk
from hnnlib.experiments.store.records import Run
from hnnlib.nn.geometry import expmap0, logmap0

Point = NDArray[np.float64]

#: The most names that fit around the disk, and the most groups that a legend lists.
_NAMES, _LEGEND = 40, 10
_SIZE = (6.0, 6.0)
#: In radii of the picture: where the names start, and where the figure ends.
_NAME_RADIUS, _MARGIN = 1.12, 1.75


def tree_on_disk(run: Run, tree: ClassTree) -> Html:
    """Each class at the centre of its test samples, with the groups that lead to it."""
    result = measured(run, "embedding")
    if isinstance(result, Html):
        return result
    points, labels = np.array(result["points"], dtype=float), np.array(result["labels"])
    c = 0.0 if result["kind"] == "euclidean" else 1.0
    places = node_places(tree, points, labels, c)
    radius, zoom = disk_window(points)
    axes = _round_panel(radius, rim=bool(c) and not zoom)
    tops = sorted({node[0] for node in places if node})
    colour = dict(zip(tops, colours(len(tops)), strict=True))
    shades = [colour[tree.lineages[label][0]] for label in labels]
    axes.scatter(points[:, 0], points[:, 1], s=7, c=shades, alpha=0.25, linewidths=0)
    for node in filter(None, places):
        _draw_branch(axes, places[node[:-1]], places[node], c, tree.heights[node], colour[node[0]])
    axes.plot(*places[()], "*", color="black", markersize=9)

    classes = sorted({tree.lineages[label] for label in labels})
    levels = ({each[:level] for each in classes} for level in range(tree.depth, 0, -1))
    named = sorted(next((nodes for nodes in levels if len(nodes) <= _NAMES), ()))
    listed: list[Lineage] = [(top,) for top in tops] if len(tops) <= _LEGEND else []
    nodes = list(dict.fromkeys([*named, *listed]))
    texts, key = figure_labels({number: node[-1] for number, node in enumerate(nodes)})
    text = dict(zip(nodes, texts, strict=True))
    _name_around(axes, radius, [(text[node], places[node], colour[node[0]]) for node in named])
    if listed:
        marks = [axes.plot([], [], "s", color=colour[top])[0] for top in tops]
        names = [text[node] for node in listed]
        axes.figure.legend(marks, names, loc="outside lower center", ncols=4, frameon=False)

    caption = (
        "Circles are classes, at the centres of their faint test samples. Squares are groups, "
        "part of the way from the root to the centre of their classes. Training never saw the "
        "tree. Branches cross where the picture puts a class among another group's. "
        f"{result['description']}{zoom}"
    )
    if absent := len(tree.lineages) - len(classes):
        caption += f" Classes with no sample among these {len(labels)} are left out: {absent:,}."
    alt = "The tree of the classes in a disk, with a colour for each of its top groups."
    whole = whole_disk(result, axes)
    return figure(*whole.values(), axes, caption=caption + key, alt=[*whole, alt])


def node_places(
    tree: ClassTree, points: Point, labels: NDArray[Any], c: float
) -> dict[Lineage, Point]:
    """Means are taken in the tangent space at the origin, where the head's features lie."""
    tangents = logmap0(torch.from_numpy(points), c)
    centres = defaultdict(list)
    for label in np.unique(labels):
        lineage, centre = tree.lineages[label], tangents[labels == label].mean(0)
        for level in range(len(lineage) + 1):
            centres[lineage[:level]].append(centre)
    places = {}
    for node, own in centres.items():
        # At their very centre, a group would hide among its classes.
        share = len(node) / (len(node) + tree.heights[node])
        places[node] = expmap0(share * torch.stack(own).mean(0), c).numpy()
    return places


def spread(angles: Point, gap: float) -> Point:
    """The nearest angles, in the same order around the circle, that are `gap` apart.

    >>> spread(np.array([1.0, 3.0, 1.1]), 0.5).round(2).tolist()
    [0.8, 3.0, 1.3]
    """
    ring = np.sort(angles % math.tau)
    widths = np.diff(ring, append=ring[0] + math.tau)
    cut = (ring + widths / 2)[widths.argmax()]
    turned = (angles - cut) % math.tau
    order, steps = turned.argsort(), gap * np.arange(len(angles))
    packed = isotonic_regression(turned[order] - steps).x
    turned[order] = packed.clip(gap / 2, math.tau - gap / 2 - steps[-1]) + steps
    return (turned + cut) % math.tau


def _round_panel(radius: float, rim: bool) -> Axes:
    axes, limits = panel("", "", size=_SIZE), (-_MARGIN * radius, _MARGIN * radius)
    axes.set(xlim=limits, ylim=limits, aspect="equal")
    axes.set_axis_off()
    if rim:
        turn = np.linspace(0, math.tau, 200)
        axes.plot(np.cos(turn), np.sin(turn), color="0.2", linewidth=1)
    return axes


def _draw_branch(axes: Axes, start: Point, end: Point, c: float, height: int, colour: Any) -> None:
    path = geodesic(torch.from_numpy(start), torch.from_numpy(end), c, 20)
    axes.plot(*path.T, color=colour, linewidth=min(1 + 0.7 * height, 3))
    axes.plot(*end, "s" if height else "o", color=colour, ms=6, mec="white", mew=0.6, zorder=3)


def _name_around(axes: Axes, radius: float, names: list[tuple[str, Point, Any]]) -> None:
    """Names stand outside, along their radii, since siblings lie too close for them."""
    if not names:
        return
    angles = np.array([math.atan2(place[1], place[0]) for _, place, _ in names])
    for (name, place, colour), angle in zip(names, spread(angles, 0.12), strict=True):
        start = _NAME_RADIUS * radius * np.array([math.cos(angle), math.sin(angle)])
        axes.plot(*np.array([place, 0.98 * start]).T, ":", color=colour, linewidth=0.7)
        left = start[0] < 0
        turn: dict[str, Any] = {"rotation": math.degrees(angle) + 180 * left, "va": "center"}
        x, y = start
        axes.text(x, y, name, ha="right" if left else "left", rotation_mode="anchor", **turn)
