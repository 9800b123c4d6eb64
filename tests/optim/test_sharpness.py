import pytest
import torch
from torch.testing import assert_close

from hnnlib import scope_sharpness
from hnnlib.optim.sharpness import sharpness_measure

EIGENVALUES = torch.tensor([0.5, 1.0, 4.0], dtype=torch.float64)


def bowl(params):
    return (EIGENVALUES * params[0] ** 2).sum() / 2


@pytest.mark.parametrize("order", [0, 1, 2, 5])
def test_the_measure_is_the_papers_series_up_to_a_half(order):
    square = torch.linspace(0, 0.5, 11, dtype=torch.float64)
    series = square * sum((1 - square) ** k for k in range(order + 1))
    assert_close(sharpness_measure(square, order), series)


@pytest.mark.parametrize("order", [0, 2])
def test_beyond_a_half_it_goes_on_rising_with_no_kink(order):
    square = torch.tensor([0.5 - 1e-9, 0.5 + 1e-9, 1, 2, 1e4], dtype=torch.float64).requires_grad_()
    values = sharpness_measure(square, order)
    (slopes,) = torch.autograd.grad(values.sum(), square)
    assert_close((values[0], slopes[0]), (values[1], slopes[1]))
    assert (slopes > 0).all() and (values < 1).all()


def test_scope_sharpness_steps_up_its_own_gradient():
    w = torch.tensor([0.3, -0.2, 0.05], dtype=torch.float64)
    ascent = EIGENVALUES**2 * w
    square = (EIGENVALUES * (w + 0.05 * ascent / ascent.norm())).square().sum()
    assert_close(scope_sharpness(bowl, [w]), 1 - (1 - square) ** 3)


def test_at_a_minimum_it_takes_the_sharpest_direction():
    sharpness = scope_sharpness(bowl, [torch.zeros(3, dtype=torch.float64)])
    assert sharpness == pytest.approx(1 - (1 - (4 * 0.05) ** 2) ** 3, rel=1e-6)


def test_it_takes_a_models_parameters_but_not_a_loss_that_ignores_them():
    weights = torch.nn.ParameterList([torch.full((3,), 0.1, dtype=torch.float64)])
    assert scope_sharpness(bowl, weights.parameters()) == scope_sharpness(bowl, [weights[0]])
    with pytest.raises(ValueError, match="does not use the params"):
        scope_sharpness(lambda _: bowl(weights), weights.parameters())
