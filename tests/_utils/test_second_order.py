"""The fast second derivatives, against finite differences and against torch's own."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from hnnlib._utils import second_order
from hnnlib._utils.kernels import twice_differentiable
from hnnlib.backbones.resnet import resnet32


def drawn(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def check_three_derivatives(function, inputs):
    def gradient(*inputs):
        return torch.autograd.grad(function(*inputs).sin().sum(), inputs, create_graph=True)

    assert gradcheck(function, inputs) and gradgradcheck(function, inputs)
    assert gradgradcheck(gradient, inputs, fast_mode=True)


@pytest.mark.parametrize(
    "form", [{}, {"stride": 2, "padding": (1, 0)}, {"dilation": 2, "padding": 2, "groups": 2}]
)
def test_a_convolution(form):
    inputs = drawn(2, 2, 4, 3), drawn(2, 2 // form.get("groups", 1), 3, 2), drawn(2)
    assert_close(second_order.conv2d(*inputs, **form), F.conv2d(*inputs, **form))
    check_three_derivatives(lambda *given: second_order.conv2d(*given, **form), inputs)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(training):
    inputs = drawn(3, 2, 2, 2), drawn(2), drawn(2)
    running = torch.tensor([[0.5, -1.0], [2.0, 0.3]], dtype=torch.float64)
    ours, torchs = running.clone(), running.clone()
    assert_close(
        second_order.batch_norm(inputs[0], *ours, *inputs[1:], training),
        F.batch_norm(inputs[0], *torchs, *inputs[1:], training),
    )
    assert_close(ours, torchs)
    check_three_derivatives(
        lambda x, *affine: second_order.batch_norm(x, *running.clone(), *affine, training), inputs
    )


def hessian_product(model, x, mode, autocast=False):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    with mode(), torch.autocast("cpu", enabled=autocast):
        loss = model(x).float().sin().mean()
    gradients = torch.autograd.grad(loss, weights, create_graph=True)
    products = torch.autograd.grad(gradients, weights, [weight.cos() for weight in weights])
    return torch.cat([product.flatten() for product in products])


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("frozen", [slice(0), slice(0, None, 3), slice(40)])
def test_a_resnets_product_is_torchs_without_its_slow_kernels(training, frozen):
    model, x = resnet32((3, 8, 8))[0].double().train(training), drawn(4, 3, 8, 8).detach()
    for weight in list(model.parameters())[frozen]:
        weight.requires_grad_(False)
    with torch.autograd.profiler.profile() as profile:
        found = hessian_product(model, x, twice_differentiable)
    assert_close(found, hessian_product(model, x, torch.enable_grad))
    names = {event.name for event in profile.function_events}
    assert "_BatchNormGradientsBackward" in names and "ConvolutionBackwardBackward0" not in names


def test_under_autocast_it_is_near_float32s():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, 4, 3)
    model, x = nn.Sequential(*layers), torch.randn(8, 3, 8, 8)
    exact = hessian_product(model, x, torch.enable_grad)
    error = (hessian_product(model, x, twice_differentiable, autocast=True) - exact).norm()
    assert 0 < error < 0.05 * exact.norm()
