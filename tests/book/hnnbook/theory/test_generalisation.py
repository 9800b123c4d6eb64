import math

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch import nn

from hnnbook.theory.generalisation import complexity, evaluate_bound, generalisation_check


def test_complexity_by_hand():
    spread = 25 * (1 + math.sqrt(math.log(101) / 4)) ** 2
    top = 4 * math.log(1 + spread) + 4 * math.log(1010) + 8 * math.log(618)
    assert complexity(10, 2, weights=4, samples=101, delta=0.1) == approx(math.sqrt(top) / 10)


@pytest.mark.parametrize("norm", [10, 30, 100])
@pytest.mark.parametrize("radius", [0.01, 0.05, 0.8])
def test_at_the_papers_scale_it_is_far_above_guessing(norm, radius):
    assert complexity(norm, radius, 11_200_000, 50_000) > 5 * math.log(100)


def logistic(samples):
    """Two weights, whose loss depends on their difference alone."""
    model = nn.Linear(1, 2, bias=False).double()
    model.weight.data = torch.tensor([[1.0], [-1.0]], dtype=torch.float64)
    x, y = torch.ones(samples, 1, dtype=torch.float64), torch.zeros(samples, dtype=torch.long)
    return model, [(x[:3], y[:3]), (2 * x[3:], y[3:])], [(x, 1 - y)]


def test_the_bounds_terms_in_closed_form():
    model, train, test = logistic(10)
    bound = evaluate_bound(model, train, test, radii=[0.5])

    def loss(margin):
        return 0.3 * math.log1p(math.exp(-margin)) + 0.7 * math.log1p(math.exp(-2 * margin))

    assert bound.train_loss == approx(loss(2))
    assert bound.test_loss == approx(F.softplus(torch.tensor(2.0)).item())
    worst = loss(2 - 0.5 * math.sqrt(2))
    assert bound.total.item() == approx(worst + complexity(math.sqrt(2), 0.5, 2, 10))
    assert bound.guessing == math.log(2)


def test_the_verdict_follows_the_data():
    def verdict(samples, shifted):
        model, train, test = logistic(samples)
        return generalisation_check(
            [evaluate_bound(model, train, test if shifted else train)]
        ).verdict

    assert verdict(10, shifted=False) == "holds, but is uninformative"
    assert verdict(5000, shifted=False) == "holds"
    assert verdict(5000, shifted=True) == "does not hold"
