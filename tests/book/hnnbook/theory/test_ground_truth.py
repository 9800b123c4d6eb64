import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pytest import approx

from hnnbook.theory import ground_truth
from hnnbook.theory.ground_truth import NoSmoothMinimum, SmallHNN
from hnnlib import HyperbolicHead


def small(**options):
    y = torch.arange(90) % 3
    centres = torch.tensor([[1.0, 0.0], [-0.5, 0.9], [-0.5, -0.9]])
    x = centres[y] + torch.from_numpy(np.random.RandomState(0).normal(0, 0.6, (90, 2)))
    return SmallHNN((x[:60], y[:60]), (x[60:], y[60:]), **options)


@pytest.mark.parametrize("clip", [None, 0.75])
def test_the_model_is_the_librarys_head(clip):
    model, head = small(clip=clip), HyperbolicHead(2, 3, c=0.5, clip=clip, shift_scale=1.0).double()
    w = torch.cat([head.shift, head.normal]).flatten()
    expected = F.cross_entropy(head(model.val[0]), model.val[1])
    assert model.val_loss([w], head.c).item() == approx(expected.item())


@pytest.mark.parametrize("clip", [None, 1.0])
def test_finite_differences_and_the_exact_formula_agree(clip):
    minimum = small(clip=clip).fit(0.5)
    assert minimum.model.value_and_gradient(minimum.weights, 0.5)[1].norm() < 1e-12
    exact = minimum.estimate(method="exact")
    assert minimum.slopes.tolist() == approx(
        [exact.validation.item(), exact.sharpness.item()], rel=1e-5
    )
    # Without its direct term, the sharpness's slope is not the true one.
    assert minimum.slopes[1].item() != approx(exact.sharpness_response.item(), rel=0.1)


def test_a_linear_layer_makes_the_hessian_singular_in_spite_of_weight_decay():
    minimum = small(linear=True).fit(0.5)
    rows = minimum.weights.view(minimum.model.shape)
    turn = rows.new_tensor([[0, -1], [1, 0]])
    rotation = torch.cat([rows[:6] @ turn.T, turn @ rows[6:]]).flatten()
    assert (minimum.hessian @ rotation).norm() < 1e-5 * rotation.norm()
    assert minimum.eigenvalues[1] > 1e-3
    exact = minimum.estimate(method="exact")
    assert minimum.slopes[0].item() == approx(exact.validation.item(), rel=1e-4)


def test_a_fit_that_does_not_converge_is_no_ground_truth(monkeypatch):
    monkeypatch.setattr(ground_truth, "NEWTON_STEPS", 1)
    with pytest.raises(NoSmoothMinimum, match="zero gradient"):
        small().fit(0.5)
