"""The tree that a data set's classes form, and what it makes of a classifier's mistakes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import takewhile
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hnnlib.datasets.user.reading import quoted, some_of
from hnnlib.errors import DataError

#: The names that lead from the root down to a node. The root's is empty.
Lineage = tuple[str, ...]
#: The result of the diagnostic `confusions`.
ConfusionCounts = Mapping[str, Any]


@dataclass(frozen=True)
class ClassTree:
    """A lineage for each class, in the order of a run's `data["classes"]`.

    >>> parents = {"cat": "pet", "dog": "pet", "oak": "plant"}
    >>> tree = ClassTree.from_parents(parents, ["cat", "dog", "oak"])
    >>> confusions = {"true": [0, 0, 0], "predicted": [0, 1, 2], "counts": [6, 3, 1]}
    >>> tree.level_accuracies(confusions), tree.severity(confusions)
    ([90.0, 60.0], 1.25)
    """

    lineages: tuple[Lineage, ...]
    #: From the top down, if the levels have names.
    level_names: tuple[str, ...] = ()

    @classmethod
    def from_parents(
        cls, parents: Mapping[str, str] | Iterable[tuple[str, str]], classes: Sequence[str]
    ) -> Self:
        """From (name, parent) pairs, of classes and of groups. A parent of "" is none.

        Names with no parent hang from one root. A class may be the parent of another.

        Args:
            parents: The pairs, or a mapping from each name to its parent.
            classes: The classes' names, in the order of their labels.
        """
        above = single_parents(parents.items() if isinstance(parents, Mapping) else parents)
        try:
            order = list(TopologicalSorter({k: [v] for k, v in above.items()}).static_order())
        except CycleError as error:
            chain = " under ".join(map(quoted, reversed(error.args[1][-10:])))
            raise DataError(
                f"The tree has a cycle: {chain}. Leave the topmost name's parent empty."
            ) from None
        _check_classes(above, classes)
        lineages: dict[str, Lineage] = {"": ()}
        for name in filter(None, order):
            lineages[name] = (*lineages[above.get(name, "")], name)
        return cls.from_lineages([lineages[name] for name in classes])

    @classmethod
    def from_lineages(cls, lineages: Sequence[Lineage], level_names: Sequence[str] = ()) -> Self:
        """Ancestors that all classes share are left out, since they tell none apart."""
        shared = len(_common_ancestor(*(lineage[:-1] for lineage in lineages)))
        tree = cls(tuple(each[shared:] for each in lineages), tuple(level_names[shared:]))
        if tree.depth < 2:
            raise DataError("The tree has no groups: every class hangs from its root.")
        return tree

    @property
    def depth(self) -> int:
        """The number of levels, of which the classes' own is the last."""
        return max(map(len, self.lineages))

    @cached_property
    def heights(self) -> dict[Lineage, int]:
        """For every node, the most steps from it down to a class."""
        heights: dict[Lineage, int] = {}
        for lineage in self.lineages:
            for level in range(len(lineage) + 1):
                node = lineage[:level]
                heights[node] = max(heights.get(node, 0), len(lineage) - level)
        return heights

    def groups(self, level: int) -> list[Lineage]:
        """Each class's node at a level, which is 1 at the top. A class above it stays itself."""
        return [lineage[:level] for lineage in self.lineages]

    def level_accuracies(self, confusions: ConfusionCounts) -> list[float]:
        """From the top down: the percentage of predictions that lie in the right group.

        Args:
            confusions: A run's `confusions` diagnostic.
        """
        true, predicted, counts = (confusions[key] for key in ("true", "predicted", "counts"))
        accuracies = []
        for groups in map(self.groups, range(1, self.depth + 1)):
            right = [
                groups[one] == groups[other] for one, other in zip(true, predicted, strict=True)
            ]
            accuracies.append(100 * int(np.dot(right, counts)) / sum(counts))
        return accuracies

    def mistake_heights(self, confusions: ConfusionCounts) -> NDArray[np.int64]:
        """For each mistake, the height of the lowest common ancestor of the two classes.

        Args:
            confusions: A run's `confusions` diagnostic.
        """
        true, predicted, counts = (confusions[key] for key in ("true", "predicted", "counts"))
        heights = [
            self.heights[_common_ancestor(self.lineages[one], self.lineages[other])]
            for one, other in zip(true, predicted, strict=True)
        ]
        return np.repeat(heights, np.not_equal(true, predicted) * counts)

    def severity(self, confusions: ConfusionCounts) -> float:
        """The mean of `mistake_heights`, which is 1 between siblings, and NaN with no mistake.

        Args:
            confusions: A run's `confusions` diagnostic.
        """
        heights = self.mistake_heights(confusions)
        return float(heights.mean()) if len(heights) else float("nan")


def single_parents(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each name's parent. A pair may be repeated, and an empty parent gives way to another."""
    parents: dict[str, str] = {}
    for name, parent in pairs:
        known = parents.get(name)
        if known and parent and known != parent:
            raise DataError(
                f"{quoted(name)} has two parents, {quoted(known)} and {quoted(parent)}. "
                "In a tree it has one: keep one, or use two names."
            )
        parents[name] = known or parent
    return parents


def _common_ancestor(*lineages: Lineage) -> Lineage:
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*lineages, strict=False))
    return tuple(names[0] for names in levels)


def _check_classes(parents: Mapping[str, str], classes: Sequence[str]) -> None:
    groups, known = set(parents.values()), set(classes)
    faults = []
    if missing := [name for name in classes if name not in parents and name not in groups]:
        faults.append(f"The tree lacks classes of the data: {some_of(missing)}.")
    if unknown := [name for name in parents if name not in known and name not in groups]:
        faults.append(
            f"The tree has names that are neither a class of the data nor a parent: "
            f"{some_of(unknown)}. The classes are {some_of(classes, 10)}."
        )
    if faults:
        raise DataError(" ".join(faults))
