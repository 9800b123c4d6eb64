import pytest
from geoopt import PoincareBall
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from hnnlib.datasets.tree import EDGE_LENGTH, planted_tree, tree_nodes


def test_every_edge_has_the_same_hyperbolic_length():
    nodes, ball = tree_nodes(), PoincareBall().double()
    assert len(nodes) == 1 + 3 + 9 + 27 + 81
    for name in list(nodes)[1:]:
        length = ball.dist(nodes[name], nodes[name.rpartition("/")[0]])
        assert float(length) == pytest.approx(EDGE_LENGTH, rel=1e-5)


def test_the_classes_can_be_told_apart_but_not_by_straight_lines():
    data = planted_tree()

    def accuracy(model):
        return model.fit(data.train.inputs, data.train.labels).score(
            data.test.inputs, data.test.labels
        )

    assert accuracy(LogisticRegression()) < 0.8 < 0.9 < accuracy(KNeighborsClassifier())
