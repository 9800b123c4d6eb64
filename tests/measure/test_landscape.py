import math

import pytest
import torch
from torch.testing import assert_close

from hnnlib.errors import SettingsError
from hnnlib.measure.landscape import loss_surface, perturbation_profile, sharpness_curve

CURVATURES = torch.tensor([1.0, 10.0], dtype=torch.float64)


def bowl(*position):
    w = torch.tensor(position, dtype=torch.float64, requires_grad=True)
    return lambda: CURVATURES @ w**2 / 2, [w]


def test_sharpness_of_a_quadratic_has_its_closed_form():
    radii = torch.tensor([-0.5, 0, 0.1, 2], dtype=torch.float64)
    # The gradient is (3, 4), and the curvature along it 0.36 + 0.64 * 10.
    assert_close(sharpness_curve(*bowl(3, 0.4), radii), 5 * radii + 6.76 * radii**2 / 2)


def test_more_steps_reach_the_maximum_even_from_an_exact_minimum():
    assert 0.5 <= sharpness_curve(*bowl(0, 0), [1]) < 4.9
    assert sharpness_curve(*bowl(0, 0), [1], steps=10).item() == pytest.approx(5)


def displacements(scan, params, *args, **options):
    """How far each tensor was moved at each point that `scan` visited."""
    start = [p.detach().clone() for p in params]
    seen = []

    def loss():
        seen.append([p.detach() - s for p, s in zip(params, start, strict=True)])
        return params[0].sum()

    result = scan(loss, params, *args, **options)
    return seen[-result.numel() :]


def test_profile_moves_different_models_along_one_direction_by_their_own_norm():
    torch.manual_seed(0)
    moves = []
    for scale in (1, 7):
        w = (scale * torch.randn(20)).requires_grad_()
        ((move,),) = displacements(perturbation_profile, [w], [0.25])
        moves.append(move / w.detach().norm())
    assert_close(moves[0], moves[1])
    assert moves[0].norm().item() == pytest.approx(0.25)


def test_surface_spans_two_filter_normalised_directions_and_leaves_biases():
    torch.manual_seed(0)
    kernel = torch.randn(3, 2, 3, 3) * torch.tensor([0.0, 1.0, 9.0]).view(3, 1, 1, 1)
    params = [kernel.clone().requires_grad_(), torch.ones(3, requires_grad=True)]
    (centre, _), (v, _), (u, _), (both, bias) = displacements(loss_surface, params, [0, 1])
    for direction in (u, v):
        assert_close(direction.flatten(1).norm(dim=1), kernel.flatten(1).norm(dim=1))
    assert_close(both, u + v)
    assert abs(torch.cosine_similarity(u.flatten(), v.flatten(), dim=0)) < 0.9
    assert not centre.any() and not bias.any()


def test_surface_of_a_model_with_only_vectors_is_not_flat():
    assert loss_surface(*bowl(1, 1), [-1, 0, 1]).unique().numel() == 9


@pytest.mark.parametrize("scan", [sharpness_curve, perturbation_profile, loss_surface])
def test_weights_come_back_exactly_after_an_error(scan):
    w = torch.tensor([[1e-8, 1.0, 1e8]], requires_grad=True)
    start = w.detach().clone()

    def loss():
        if not torch.equal(w, start):
            raise KeyboardInterrupt
        return w.sum()

    with pytest.raises(KeyboardInterrupt):
        scan(loss, [w], [0.3])
    assert torch.equal(w, start)


@pytest.mark.parametrize("radii", [[], 0.1, [math.nan]])
def test_radii_must_be_a_list_of_finite_numbers(radii):
    with pytest.raises(SettingsError, match="`radii`"):
        sharpness_curve(*bowl(1, 1), radii)
