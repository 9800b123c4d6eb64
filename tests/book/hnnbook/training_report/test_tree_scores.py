import math
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats
from support.made_up_runs import made_up_run

from hnnbook.class_tree import ClassTree
from hnnbook.training_report.tree_disk import node_places, spread, tree_on_disk
from hnnbook.training_report.tree_scores import random_severity, severity_gap, severity_verdict

PARENTS = {"cat": "mammal", "dog": "mammal", "mammal": "animal", "trout": "animal", "oak": ""}
TREE = ClassTree.from_parents(PARENTS, ["cat", "dog", "trout", "oak"])


def test_random_mistakes_by_hand():
    # One pair of mammals, two of a mammal and the trout, and three with the oak.
    assert random_severity(TREE) == pytest.approx((1 + 2 * 2 + 3 * 3) / 6)


def test_the_interval_of_severity_is_welchs_or_a_little_wider():
    first, second = np.random.default_rng(0).integers(1, 4, size=(2, 200))
    expected = stats.ttest_ind(first, second[:150], equal_var=False).confidence_interval()
    found = severity_gap(first, second[:150], 3)
    assert found.mean == pytest.approx((expected.low + expected.high) / 2)
    assert 1 <= found.margin / ((expected.high - expected.low) / 2) < 1.02
    assert severity_gap(np.ones(10), np.ones(10), 3).margin > 0.3


@pytest.mark.parametrize(
    "curved, control, verdict",
    [
        ([40, 10], [10, 40], "were milder"),
        ([10, 40], [40, 10], "more severe"),
        ([26, 24], [24, 26], "no sign"),
        ([9, 0], [0, 50], "too few"),
    ],
)
def test_the_verdict_on_severity(curved, control, verdict):
    found = ({"true": [0, 0], "predicted": [1, 3], "counts": n} for n in (curved, control))
    assert verdict in severity_verdict(TREE, *found).text


def test_a_class_lies_at_its_mean_distance_and_its_groups_on_the_way():
    points = np.array([[math.tanh(1), 0], [math.tanh(2), 0], [0, 0.5]])
    places = node_places(TREE, points, np.array([0, 0, 3]), 1.0)
    path = [places[TREE.lineages[0][:level]] for level in range(4)]
    assert np.array(path) == pytest.approx(np.array([[math.tanh(n / 2), 0] for n in range(4)]))
    assert places["oak",] == pytest.approx([0, 0.5])


@pytest.mark.parametrize("width", [0.01, 1, math.pi])
def test_names_around_the_disk_never_overlap(width):
    angles = np.sort(spread(np.random.default_rng(0).uniform(-width, width, 40), 0.12))
    assert min(b - a for a, b in pairwise([*angles, angles[0] + math.tau])) > 0.12 - 1e-9


def test_a_large_tree_is_drawn_from_the_classes_that_have_points():
    tree = ClassTree.from_lineages([(f"${n // 10}^$", f"${n}^$") for n in range(200)])
    points = np.random.default_rng(0).uniform(-0.6, 0.6, (60, 2)).tolist()
    found = {"points": points, "labels": list(range(0, 180, 3)), "kind": "euclidean"}
    run = made_up_run(fields={"diagnostics": {"embedding": found | {"description": ""}}})
    assert "among these 60 are left out: 140." in tree_on_disk(run, tree).text
