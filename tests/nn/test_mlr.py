import pytest
import torch
from support.ball import ball_points
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from hnnlib import mlr_logits
from hnnlib.nn.geometry import MAX_REACH, clip_features, expmap0, stereographic
from hnnlib.nn.mlr import tangent_mlr_logits


def operands(c, rows=5, classes=3, dim=4):
    counts = (rows, classes, classes)
    return [ball_points(n, dim, c, seed).requires_grad_() for seed, n in enumerate(counts)]


def geoopt_logits(x, shift, normal, c):
    return 2 * stereographic.dist2plane(x[:, None], shift, normal, k=-c, signed=True, scaled=True)


def assert_same_function(ours, theirs, inputs, c):
    actual, expected = ours(*inputs, c), theirs(*inputs, c)
    assert_close(actual, expected)
    weights, leaves = torch.rand_like(actual), [t for t in (*inputs, c) if t.requires_grad]
    assert_close(
        torch.autograd.grad(actual, leaves, weights),
        torch.autograd.grad(expected, leaves, weights),
        rtol=1e-6,
        atol=1e-7,
    )


@pytest.mark.parametrize("in_c", [False, True], ids=["fused", "traced"])
@pytest.mark.parametrize("c", [1e-3, 0.3, 1.0, 10.0])
def test_values_and_gradients_match_geoopt(c, in_c):
    curvature = torch.tensor(c, dtype=torch.float64, requires_grad=in_c)
    assert_same_function(mlr_logits, geoopt_logits, operands(c), curvature)


@pytest.mark.parametrize("in_c", [False, True], ids=["fused", "traced"])
@pytest.mark.parametrize("scale", [1e-3, 1, 12])
def test_tangent_form_matches_geoopt_up_to_and_past_the_margin(scale, in_c):
    def mapped(u, shift, normal, c):
        u, shift = (expmap0(clip_features(t, MAX_REACH / c.sqrt()), c) for t in (u, shift))
        return geoopt_logits(u, shift, normal, c)

    u, shift, normal = operands(1.0, rows=12)
    inputs = [(t * scale).detach().requires_grad_() for t in (u, shift)] + [normal]
    c = torch.tensor(0.8, dtype=torch.float64, requires_grad=in_c)
    assert_same_function(tangent_mlr_logits, mapped, inputs, c)


@pytest.mark.parametrize("function", [mlr_logits, tangent_mlr_logits])
def test_zero_curvature_is_a_linear_classifier(function):
    def linear(x, shift, normal, _):
        return 4 * ((x[:, None] - shift) * normal).sum(-1)

    assert_same_function(function, linear, operands(0), torch.tensor(0.0).double())


@pytest.mark.parametrize("in_c", [False, True], ids=["fused", "traced"])
@pytest.mark.parametrize("c", [1e-5, 0.7])
@pytest.mark.parametrize("function", [mlr_logits, tangent_mlr_logits])
def test_first_and_second_derivatives(function, c, in_c):
    inputs = [*operands(c, 2, 2, 3), torch.tensor(c, dtype=torch.float64, requires_grad=in_c)]
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, inputs)


def test_second_derivatives_when_one_tensor_plays_two_parts():
    x, shift, _ = operands(1.0, 2, 2, 3)
    assert gradgradcheck(lambda x, p: mlr_logits(x, p, p, 1.0), (x, shift))
    (plain,) = torch.autograd.grad(mlr_logits(x, shift, shift, 1.0).sum(), shift)
    (kept,) = torch.autograd.grad(mlr_logits(x, shift, shift, 1.0).sum(), shift, create_graph=True)
    assert_close(kept, plain)


def test_function_transforms_agree_with_autograd():
    x, shift, normal = operands(1.0)

    def total(x):
        return mlr_logits(x, shift, normal, 1.0).square().sum()

    assert_close(torch.func.hessian(total)(x), torch.autograd.functional.hessian(total, x))


@pytest.mark.parametrize("c", [0.0, *(10.0**-power for power in range(1, 13))])
@pytest.mark.parametrize("function", [mlr_logits, tangent_mlr_logits])
def test_float32_derivative_in_c_is_true_near_zero(function, c):
    wide = [t.detach() for t in operands(1.0)]
    narrow = torch.tensor(c, requires_grad=True)
    (actual,) = torch.autograd.grad(function(*(t.float() for t in wide), narrow).sum(), narrow)
    above, at = (function(*wide, torch.tensor(c + h, dtype=torch.float64)) for h in (1e-6, 0))
    assert float(actual) == pytest.approx(float((above - at).sum() / 1e-6), rel=1e-2)


def test_rescaling_moves_any_curvature_to_one():
    x, shift, normal = operands(4.0)
    assert_close(mlr_logits(2 * x, 2 * shift, normal / 2, 1.0), mlr_logits(x, shift, normal, 4.0))


@pytest.mark.parametrize("in_c", [False, True], ids=["fused", "traced"])
def test_no_tensor_is_as_large_as_rows_by_classes_by_dim(in_c):
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    inputs = operands(1.0, rows=20, classes=30, dim=40)
    with Watch():
        mlr_logits(*inputs, torch.tensor(1.0, requires_grad=in_c)).sum().backward()
    assert max(sizes) == 30 * 40


def test_mismatched_shapes_are_named():
    with pytest.raises(ValueError, match=r"\(2, 3\), \(4, 5\) and \(4, 5\)"):
        mlr_logits(torch.zeros(2, 3), torch.zeros(4, 5), torch.ones(4, 5), 1.0)
