"""ResNet-32's training pass, as one autograd function over the kernels."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from hnnbook.winograd.kernels import LANES, Kernel


class FastResNet32(nn.Sequential):
    """The same layers and state. Any pass but a plain one of training goes through torch."""

    def forward(self, x: Tensor) -> Tensor:
        convs = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)]
        norms = [layer for layer in self.modules() if isinstance(layer, nn.BatchNorm2d)]
        suits = x.is_cpu and x.dtype == torch.float32 and x.shape[1:] == (3, 32, 32)
        # A mode of torch functions is how hnnlib asks for a second derivative.
        special = torch.is_autocast_enabled("cpu") or torch.overrides.has_torch_function([x])
        if special or x.requires_grad or not (suits and all(norm.training for norm in norms)):
            return super().forward(x)
        pairs = list(zip(convs, norms, strict=True))
        weights = [w for conv, norm in pairs for w in (conv.weight, norm.weight, norm.bias)]
        return _Pass.apply(x, pairs, *weights)


@dataclass
class _Layer:
    """What the backward pass needs of a convolution and the BatchNorm after it."""

    kernel: Kernel
    weight: Tensor
    a: Tensor | None
    z: Tensor
    mean: Tensor
    precision: Tensor
    affine: Tensor


def _normalise(norm: Any, sums: Tensor, count: int, gain: Tensor, bias: Tensor) -> list[Tensor]:
    """The batch's mean, its inverse deviation, and the scale and shift that they give."""
    mean, square = sums / count
    variance = (square - mean * mean).clamp_min(0)
    if norm.track_running_stats:
        norm.num_batches_tracked += 1
        norm.running_mean.lerp_(mean.float(), norm.momentum)
        norm.running_var.lerp_(variance.float() * (count / (count - 1)), norm.momentum)
    precision = (variance + norm.eps).rsqrt()
    scale = gain * precision
    return [mean, precision, torch.stack([scale, bias - mean * scale]).float()]


def _shortcut(a: Tensor, like: Tensor) -> Tensor:
    margin = (like.shape[3] - a.shape[3]) // 2
    return F.pad(a[:, ::2, ::2], (margin, margin)).contiguous() if margin else a


def _shortcut_gradient(gradient: Tensor, like: Tensor) -> Tensor:
    if not (margin := (gradient.shape[3] - like.shape[3]) // 2):
        return gradient
    spread = torch.zeros_like(like)
    spread[:, ::2, ::2] = gradient[..., margin:-margin]
    return spread


class _Pass(torch.autograd.Function):
    """Layer 0 is the stem. Each odd layer opens a block, so its `a` is that block's shortcut."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, pairs: list[Any], *weights: Tensor) -> Tensor:
        spare = LANES - images.shape[1]
        x = F.pad(images.permute(0, 2, 3, 1), (0, spare)).contiguous()
        layers: list[_Layer] = []
        affine = opening = None
        for index, (conv, norm) in enumerate(pairs):
            weight, gain, bias = weights[3 * index : 3 * index + 3]
            weight = weight if index else F.pad(weight, (0, 0, 0, 0, 0, spare))
            shortcut = a = None
            if index % 2:
                shortcut = None if opening is None else _shortcut(opening, x)
                opening = a = torch.empty_like(x)
            kernel = Kernel(conv, x)
            x, sums = kernel.forward(weight, affine, shortcut, a)
            mean, precision, affine = _normalise(norm, sums, x[..., 0].numel(), gain, bias)
            layers.append(_Layer(kernel, weight, a, x, mean, precision, affine))
        scale, shift = layers[-1].affine
        last = torch.addcmul(shift, x, scale).add_(layers[-2].a).relu_()  # type: ignore[arg-type]
        ctx.layers, ctx.last, ctx.channels = layers, last, images.shape[1]
        return last.mean((1, 2))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pooled: Tensor) -> tuple[Tensor | None, ...]:
        layers, last = ctx.layers, ctx.last
        del ctx.layers, ctx.last  # or they would live as long as the loss
        gradient = (last.sign() * (pooled / last[0, ..., 0].numel())[:, None, None]).contiguous()
        sums = torch.stack([t.sum((0, 1, 2)) for t in (gradient, gradient * layers[-1].z)]).double()
        found: list[Tensor] = []
        closing = gradient
        while layers:
            layer = layers.pop()
            x, count = layer.kernel.x, layer.z[..., 0].numel()
            of_bias, of_gain = sums[0], (sums[1] - layer.mean * sums[0]) * layer.precision
            slope = of_gain * layer.precision / -count
            through = torch.stack(
                [torch.ones_like(slope), slope, of_bias / -count - slope * layer.mean]
            )
            bypass = None if layer.a is None else _shortcut_gradient(closing, x)
            affine, passed = (layers[-1].affine, torch.empty_like(x)) if layers else (None, None)
            tensors = affine, layer.a, layer.z, gradient, bypass, passed
            of_weight, sums = layer.kernel.backward(
                layer.weight, *tensors, through=through.float() * layer.affine[0]
            )
            found[:0] = of_weight, of_gain.float(), of_bias.float()
            if passed is not None:
                gradient, closing = passed, closing if layer.a is None else passed
        return None, None, found[0][:, : ctx.channels], *found[1:]
