"""ResNet-32's pass, as one autograd function over the kernels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from hnnbook.winograd.layer import LANES, Layer


class FastResNet32(nn.Sequential):
    """The same layers and state. Any pass but one of training or inference goes through torch."""

    def forward(self, x: Tensor) -> Tensor:
        convs = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)]
        norms = [layer for layer in self.modules() if isinstance(layer, nn.BatchNorm2d)]
        suits = x.is_cpu and x.dtype == torch.float32 and x.shape[1:] == (3, 32, 32)
        # A mode of torch functions is how hnnlib asks for a second derivative.
        special = torch.is_autocast_enabled("cpu") or torch.overrides.has_torch_function([x])
        trains = all(norm.training for norm in norms)
        infers = not (torch.is_grad_enabled() or any(norm.training for norm in norms))
        if special or x.requires_grad or not (suits and (trains or infers)):
            return super().forward(x)
        pairs = list(zip(convs, norms, strict=True))
        weights = [w for conv, norm in pairs for w in (conv.weight, norm.weight, norm.bias)]
        return _Pass.apply(x, pairs, *weights)


def _shortcut(a: Tensor, like: Tensor) -> Tensor:
    margin = (like.shape[3] - a.shape[3]) // 2
    return F.pad(a[:, ::2, ::2], (margin, margin)).contiguous() if margin else a


def _shortcut_gradient(gradient: Tensor, like: Tensor) -> Tensor:
    if not (margin := (gradient.shape[3] - like.shape[3]) // 2):
        return gradient
    spread = torch.zeros_like(like)
    spread[:, ::2, ::2] = gradient[..., margin:-margin]
    return spread


def _track(norms: list[Any], layers: list[Layer]) -> None:
    """Move the running statistics, as BatchNorm does."""
    for row, name in ((2, "running_mean"), (3, "running_var")):
        found = [layer.statistics[row] for layer in layers]
        torch._foreach_lerp_([getattr(n, name) for n in norms], found, [n.momentum for n in norms])
    torch._foreach_add_([norm.num_batches_tracked for norm in norms], 1)


def _running_affine(norm: Any, gain: Tensor, bias: Tensor) -> Tensor:
    scale = gain * (norm.running_var + norm.eps).rsqrt()
    return torch.stack([scale, bias - norm.running_mean * scale])


class _Pass(torch.autograd.Function):
    """Layer 0 is the stem. Each odd layer opens a block, so its `a` is that block's shortcut."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, pairs: list[Any], *weights: Tensor) -> Tensor:
        spare = LANES - images.shape[1]
        x = F.pad(images.permute(0, 2, 3, 1), (0, spare)).contiguous()
        layers: list[Layer] = []
        affine: Any = None
        opening: Any = None
        for index, (conv, norm) in enumerate(pairs):
            weight, gain, bias = weights[3 * index : 3 * index + 3]
            weight = weight if index else F.pad(weight, (0, 0, 0, 0, 0, spare))
            layers.append(layer := Layer(x, affine, weight, conv.stride[0], keeps=index % 2 == 1))
            shortcut = None if layer.a is None or opening is None else _shortcut(opening, x)
            layer.forward(shortcut, gain, bias, norm.eps)
            x = layer.z
            affine = layer.statistics if norm.training else _running_affine(norm, gain, bias)
            opening = opening if layer.a is None else layer.a
        if norm.training:
            _track([norm for _, norm in pairs], layers)
        last = torch.addcmul(affine[1], x, affine[0]).add_(opening).relu_()
        ctx.layers, ctx.last, ctx.channels = layers, last, images.shape[1]
        return last.mean((1, 2))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pooled: Tensor) -> tuple[Tensor | None, ...]:
        layers, last = ctx.layers, ctx.last
        del ctx.layers, ctx.last  # or they would live as long as the loss
        gradient = closing = last.sign_().mul_((pooled / last[0, ..., 0].numel())[:, None, None])
        sums = torch.stack([t.sum((0, 1, 2)) for t in (gradient, gradient * layers[-1].z)]).double()
        found: list[Tensor] = []
        while layers:
            layer = layers.pop()
            bypass = None if layer.a is None else _shortcut_gradient(closing, layer.x)
            passed = layer.z if layer.z.shape == layer.x.shape else torch.empty_like(layer.x)
            found[:0] = layer.backward(gradient, bypass, passed, sums)
            gradient, closing = passed, closing if layer.a is None else passed
        return None, None, found[0][:, : ctx.channels], *found[1:]
