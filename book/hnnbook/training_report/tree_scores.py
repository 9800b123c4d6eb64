"""Accuracy at each level of the classes' tree, and how far the mistakes stray."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from hnnbook.class_tree import ClassTree, ConfusionCounts
from hnnbook.report.intervals import Interval
from hnnbook.report.markup import Html, folded, paragraph, table

#: Heights are a few whole numbers, so the mean of fewer is far from normal.
_LEAST_MISTAKES = 10
_VERDICTS = {
    1: "The ball's mistakes were more severe in this pair of runs.",
    0: "There is no sign that the ball makes milder mistakes.",
    -1: "The ball's mistakes were milder in this pair of runs.",
}


def level_table(tree: ClassTree, confusions: Mapping[str, ConfusionCounts]) -> Html:
    """A row for each model, with its severity and its accuracy from the top level down."""
    levels = [_level_name(tree, level) for level in range(1, tree.depth + 1)]
    rows = [
        [
            name,
            tree.severity(found),
            len(tree.mistake_heights(found)),
            *tree.level_accuracies(found),
        ]
        for name, found in confusions.items()
    ]
    return table(
        pd.DataFrame(rows, columns=["Model", "Severity", "Mistakes", *levels]),
        caption="The mean severity of the mistakes, and test accuracy (%) at each level. Mistakes "
        f"made at random would have a severity of {random_severity(tree):.2f}.",
        formats=dict.fromkeys(["Severity", *levels], ".2f"),
    )


def _level_name(tree: ClassTree, level: int) -> str:
    count = len(set(tree.groups(level)))
    if level == tree.depth:
        return f"Class ({count:,})"
    name = tree.level_names[level - 1] if tree.level_names else f"Level {level}"
    return f"{name} ({count:,} groups)"


def random_severity(tree: ClassTree) -> float:
    """The mean height of the lowest common ancestor, over all pairs of classes."""
    sizes = Counter(each[:level] for each in tree.lineages for level in range(len(each) + 1))
    pairs = {node: size * (size - 1) for node, size in sizes.items()}
    # A node's pairs are those under it, less those that share a child of it.
    total = sum(count * tree.heights[node] for node, count in pairs.items())
    total -= sum(count * tree.heights[node[:-1]] for node, count in pairs.items() if node)
    return total / pairs[()]


def severity_verdict(tree: ClassTree, curved: ConfusionCounts, control: ConfusionCounts) -> Html:
    first, second = tree.mistake_heights(curved), tree.mistake_heights(control)
    counts = f"{len(first):,} with the ball and {len(second):,} by the flat control"
    if min(len(first), len(second)) < _LEAST_MISTAKES:
        return paragraph(f"There are {counts}.", lead="The mistakes are too few to compare.")
    gap = severity_gap(first, second, tree.depth)
    return paragraph(
        f"The ball minus the control is {gap.mean:+z.2f} in severity, with a 95% interval of "
        f"{gap.low:+z.2f} to {gap.high:+z.2f}. That allows for the number of mistakes, {counts}, "
        "but not for the luck of one seed.",
        lead=_VERDICTS[gap.sign],
    )


def severity_gap(first: NDArray[np.int64], second: NDArray[np.int64], worst: int) -> Interval:
    """Welch's interval for the difference of the means, at the fewer degrees of freedom.

    Each side gains a mildest and a worst mistake, or else equal heights would leave it no width.
    """
    sides = [np.append(heights, [1, worst]) for heights in (first, second)]
    fewer, centre = min(len(first), len(second)), float(sides[0].mean() - sides[1].mean())
    error = math.sqrt(sum(side.var(ddof=1) / len(side) for side in sides))
    margin = float(stats.t.ppf(0.975, fewer - 1)) * error
    return Interval(float(first.mean() - second.mean()), centre - margin, centre + margin, fewer)


def tree_listing(tree: ClassTree) -> Html:
    rows = [(each[-1], " › ".join(each[:-1]) or None) for each in sorted(tree.lineages)]
    frame = pd.DataFrame(rows, columns=["Class", "Groups, from the top down"])
    return folded("The tree as it was read", table(frame, caption="Each class's groups."))
