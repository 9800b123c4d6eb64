import math

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from hnnbook.class_tree import ClassTree
from hnnlib.errors import DataError

CLASSES = ["cat", "dog", "trout", "oak"]
PARENTS = {"cat": "mammal", "dog": "mammal", "mammal": "animal", "trout": "animal", "oak": ""}


def confusions(*entries):
    return dict(zip(("true", "predicted", "counts"), zip(*entries, strict=True), strict=True))


def test_an_uneven_tree_by_hand():
    tree = ClassTree.from_parents(PARENTS, CLASSES)
    found = confusions((0, 0, 10), (0, 1, 5), (2, 1, 3), (3, 0, 2))
    assert tree.level_accuracies(found) == [90, 75, 50]
    assert tree.mistake_heights(found).tolist() == [1] * 5 + [2] * 3 + [3] * 2
    assert tree.severity(found) == pytest.approx(1.7)
    assert math.isnan(tree.severity(confusions((1, 1, 4))))


def test_heights_are_scipys_cophenetic_distances():
    links = hierarchy.linkage(np.random.default_rng(0).normal(size=(30, 2)), "average")
    heights, parents = [0] * 30, {}
    for node, pair in enumerate(links[:, :2].astype(int), 30):
        heights.append(1 + max(heights[child] for child in pair))
        parents |= {str(child): str(node) for child in pair}
    links[:, 2] = heights[30:]
    expected = squareform(hierarchy.cophenet(links))
    tree = ClassTree.from_parents(parents, list(map(str, range(30))))
    found = tree.mistake_heights(confusions(*((*pair, 1) for pair in np.ndindex(30, 30))))
    assert found.tolist() == expected[expected > 0].tolist()


def test_a_named_root_changes_nothing():
    rooted = PARENTS | {"oak": "life", "animal": "life", "life": ""}
    assert ClassTree.from_parents(rooted, CLASSES) == ClassTree.from_parents(PARENTS, CLASSES)


def test_a_class_may_be_the_parent_of_another():
    tree = ClassTree.from_parents({"poodle": "dog", "oak": ""}, ["dog", "poodle", "oak"])
    found = confusions((0, 0, 1), (0, 1, 1), (1, 2, 2))
    assert tree.level_accuracies(found) == [50, 25]
    assert tree.mistake_heights(found).tolist() == [1, 2, 2]


@pytest.mark.parametrize(
    "more, message",
    [
        ([("animal", "cat")], "cycle: 'cat' under 'mammal' under 'animal' under 'cat'"),
        ([("animal", "animal")], "cycle: 'animal' under 'animal'"),
        ([("cat", "animal")], "'cat' has two parents, 'mammal' and 'animal'"),
        ([("cow", "mammal")], "neither a class of the data nor a parent: 'cow'"),
    ],
)
def test_what_is_no_tree_of_the_classes_is_refused(more, message):
    with pytest.raises(DataError, match=message):
        ClassTree.from_parents([*PARENTS.items(), *more], CLASSES)


def test_a_missing_class_and_a_tree_of_no_groups_are_refused():
    with pytest.raises(DataError, match="lacks classes of the data: 'elm'"):
        ClassTree.from_parents(PARENTS, [*CLASSES, "elm"])
    with pytest.raises(DataError, match="no groups"):
        ClassTree.from_parents(dict.fromkeys(CLASSES, "thing"), CLASSES)
