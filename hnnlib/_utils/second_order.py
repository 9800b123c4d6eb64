"""Convolution, BatchNorm and ReLU with fast second derivatives.

With torch's own, a Hessian product of a ResNet costs as much as four gradients, where two would do.
Each function here returns what its namesake in `torch.nn.functional` does.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function, forward_ad

from hnnlib._utils.precision import autocasts

aten: Any = torch.ops.aten


def suits(x: object) -> bool:
    """Return whether `x` is a batch of images, outside `torch.func` and forward-mode autograd."""
    transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    return type(x) is Tensor and x.ndim == 4 and x.is_floating_point() and not transformed


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if isinstance(padding, str):
        return F.conv2d(input, weight, bias, stride, padding, dilation, groups)
    if autocasts(input) and input.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(input.device.type)
        input, weight = input.to(dtype), weight.to(dtype)
    sizes = ([n] if isinstance(n, int) else n for n in (stride, padding, dilation))
    output = _Convolution.apply(input, weight, (*sizes, False, [0], groups))
    return output if bias is None else output + _by_channel(bias.to(output.dtype))


class _Convolution(Function):
    """A convolution without a bias. `form` holds the last six arguments of `aten.convolution`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, form: Any) -> Tensor:
        ctx.form = form
        ctx.save_for_backward(x, weight)
        return aten.convolution(x, weight, None, *form)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Any:
        wanted = ctx.needs_input_grad[:2]
        return *_ConvolutionGradients.apply(g, *ctx.saved_tensors, ctx.form, wanted), None


class _ConvolutionGradients(Function):
    """A convolution's gradients in x and in the weight, given the output's gradient g.

    A convolution is bilinear, so its second derivative needs only its forward kernel and its two
    backward kernels.
    """

    @staticmethod
    def forward(ctx: Any, g: Tensor, x: Tensor, weight: Tensor, form: Any, wanted: Any) -> Any:
        ctx.form = form
        ctx.save_for_backward(g, x, weight)
        ctx.set_materialize_grads(False)
        return aten.convolution_backward(g, x, weight, None, *form, (*wanted, False))[:2]

    @staticmethod
    def backward(ctx: Any, u: Tensor | None, v: Tensor | None) -> Any:
        """`u` and `v` are the incoming gradients for the two outputs of `forward`."""
        g, x, weight = ctx.saved_tensors
        pairs = [pair for pair in ((u, weight), (x, v)) if all(t is not None for t in pair)]
        parts = [_Convolution.apply(*pair, ctx.form) for pair in pairs]
        in_g = parts[0].add_(parts[1]) if len(parts) == 2 else next(iter(parts), None)
        _, needs_x, needs_weight = ctx.needs_input_grad[:3]
        wanted = needs_x and v is not None, needs_weight and u is not None
        there = x if u is None else u, weight if v is None else v
        return in_g, *_ConvolutionGradients.apply(g, *there, ctx.form, wanted), None, None


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return _Relu.apply(input, inplace)


class _Relu(Function):
    """A ReLU whose second derivative skips the tensor of zeros that torch's own would add."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, inplace: bool) -> Tensor:
        if inplace:
            ctx.mark_dirty(x)
        ctx.save_for_backward(output := F.relu(x, inplace))
        return output

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Any:
        return aten.threshold_backward(g, ctx.saved_tensors[0].detach(), 0), None


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    running = running_mean, running_var
    is_single = input.numel() <= input.shape[1]  # torch raises its own error for this
    learns_statistics = any(t is not None and t.requires_grad for t in running)
    if weight is None or bias is None or is_single or learns_statistics:
        return F.batch_norm(input, *running, weight, bias, training, momentum, eps)
    return _BatchNorm.apply(input, weight, bias, running, training, momentum, eps)


class _BatchNorm(Function):
    """Computes y = γ·x̂ + β, where x̂ = (x − mean)·r and r is the inverse standard deviation."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, running: Any, *how: Any) -> Tensor:
        training, _, eps = how
        y, mean, r = torch.native_batch_norm(x, gain, bias, *running, *how)
        kept = (None, None) if training else tuple(t.clone() for t in running)
        ctx.statistics = *kept, mean, r, training, eps
        ctx.save_for_backward(x, gain)
        return y

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Any:
        return *_BatchNormGradients.apply(g, *ctx.saved_tensors, ctx.statistics), *[None] * 4


class _BatchNormGradients(Function):
    """BatchNorm's gradients in x, γ and β, given the output's gradient g.

    In training, the gradient in x is γ·r·P(g), where P removes g's components along 1 and x̂.
    """

    @staticmethod
    def forward(ctx: Any, g: Tensor, x: Tensor, gain: Tensor, statistics: Any) -> Any:
        found = aten.native_batch_norm_backward(g, x, gain, *statistics, (True, True, True))
        ctx.statistics = statistics
        ctx.save_for_backward(g, x, gain, *found[1:])
        return found

    @staticmethod
    def backward(ctx: Any, u: Tensor, a: Tensor, b: Tensor) -> Any:
        """`u`, `a` and `b` are the incoming gradients for the three outputs of `forward`."""
        g, x, gain, g_along, g_sum = ctx.saved_tensors
        running_mean, running_var, mean, r, training, eps = ctx.statistics
        if torch.is_grad_enabled():
            return *_to_any_order(g, x, gain, ctx.statistics, (u, a, b)), None
        if not training:
            mean, r = running_mean, (running_var + eps).rsqrt()
        slope, ug = gain * r, _sums(u, g, torch.zeros_like(r), torch.ones_like(r))[0]
        if not training:
            in_g = _combination(b - a * r * mean, (slope, u), (a * r, x))
            return in_g, g * _by_channel(a * r).to(g.dtype), r * ug, None
        count = x.numel() // x.shape[1]
        u_along, u_mean = (total / count for total in _sums(u, x, mean, r))
        g_along, g_mean = g_along / count, g_sum / count
        upg = ug / count - u_mean * g_mean - u_along * g_along  # the mean of u·P(g)
        k = r * (a - slope * u_along)
        in_g = _combination(b - slope * u_mean - k * mean, (slope, u), (k, x))
        j = -r * slope * g_along
        h = -r * (k * g_along + j * u_along + r * slope * upg)
        in_x = _combination(-k * g_mean - j * u_mean - h * mean, (k, g), (j, u), (h, x))
        return in_g, in_x, count * r * upg, None


def _to_any_order(g: Tensor, x: Tensor, gain: Tensor, statistics: Any, weights: Any) -> Any:
    """Return the same second derivative by autograd, so that it can be differentiated again.

    A loss that itself contains a gradient needs that.
    """
    # Taking views makes autograd treat them as independent, though g was computed from x.
    g, x, gain = inputs = [t.view_as(t).requires_grad_() for t in (g, x, gain)]
    mean, variance, _, _, training, eps = statistics
    if training:
        variance, mean = torch.var_mean(x.to(gain.dtype), (0, 2, 3), correction=0)
    y = (x - _by_channel(mean)) * _by_channel(gain * (variance + eps).rsqrt())
    first = *torch.autograd.grad(y, (x, gain), g, create_graph=True), g.sum((0, 2, 3))
    return torch.autograd.grad(first, inputs, weights, create_graph=True, allow_unused=True)


def _sums(u: Tensor, x: Tensor, mean: Tensor, r: Tensor) -> tuple[Tensor, Tensor]:
    """Return Σ u·(x − mean)·r and Σ u for each channel, in one pass."""
    mask = False, True, True
    return aten.native_batch_norm_backward(u, x, r, None, None, mean, r, True, 0.0, mask)[1:]


def _combination(constant: Tensor, *terms: tuple[Tensor, Tensor]) -> Tensor:
    """Return constant + Σ factor·images, where the constant and the factors vary by channel."""
    (factor, images), *others = terms
    total = torch.addcmul(_by_channel(constant), images, _by_channel(factor))
    for factor, images in others:
        total.addcmul_(images, _by_channel(factor))
    return total.to(images.dtype)


def _by_channel(values: Tensor) -> Tensor:
    return values[:, None, None]
