"""A user's own estimator. The named ones are checked in test_hypergradients.py."""

import math

import pytest
import torch
import torch.nn.functional as F

import hnnlib
from hnnlib.optim import Estimator, Solution
from hnnlib.optim.estimators import Implicit


class Jacobi(Estimator):
    """Exact for a diagonal Hessian."""

    def solve(self, hessian, b):
        return Solution(b / hessian(torch.ones_like(b)), "converged", math.nan)


def test_an_own_estimator_gives_the_closed_form():
    # The minimum is w = c/h, so the validation loss Σw has the derivative Σ1/h.
    h = torch.tensor([2.0, 4.0, 8.0])
    result = hnnlib.hypergradient(
        lambda w, c: (h * w[0] ** 2 / 2 - c * w[0]).sum(),
        lambda w, c: w[0].sum(),
        [3 / h],
        3.0,
        method=Jacobi(),
        sharpness_weight=0,
    )
    assert (float(result.value), result.status) == (0.875, "converged")


def curvature_after_updates(**options):
    torch.manual_seed(0)
    model, x, y = hnnlib.HyperbolicHead(4, 3), torch.randn(16, 4), torch.arange(16) % 3
    optimizer = torch.optim.SGD(model.parameters())
    learner = hnnlib.CurvatureLearner(
        model, F.cross_entropy, [(-x, y)], optimizer, every=1, **options
    )
    for _ in range(3):
        learner.step(x, y)
    return float(model.c)


def test_the_learner_takes_an_object_with_its_own_constants():
    given = curvature_after_updates(estimator=Implicit(steps=1, damping=0.2))
    assert given == curvature_after_updates(steps=1, damping=0.2) != curvature_after_updates()


def test_a_class_is_no_estimator():
    with pytest.raises(ValueError, match=r"an instance of hnnlib\.optim\.Estimator"):
        curvature_after_updates(estimator=Jacobi)
