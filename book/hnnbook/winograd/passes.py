"""One pass through ResNet-32's layers, forwards and backwards, with no autograd."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hnnbook.winograd.layer import LANES, Layer


@dataclass(frozen=True)
class Form:
    """What a layer has besides its weight, its gain and its bias."""

    stride: int
    eps: float
    #: The running mean and variance, or None for the batch's own.
    running: Tensor | None


class KernelPass:
    """Layer 0 is the stem. Each odd layer opens a block, so its `a` is that block's shortcut.

    With a `base`, the ReLUs that are open are those of that pass.
    """

    def __init__(
        self,
        images: Tensor,
        forms: list[Form],
        weights: Sequence[Tensor],
        base: "KernelPass | None" = None,
    ) -> None:
        self.images, self.forms = images, forms
        self.layers: list[Layer] = []
        spare = LANES - images.shape[1]
        x = base.layers[0].x if base else F.pad(images.permute(0, 2, 3, 1), (0, spare)).contiguous()
        affine: Any = None
        opening: Any = None
        for index, form in enumerate(forms):
            weight, gain, bias = weights[3 * index : 3 * index + 3]
            weight = weight if index else F.pad(weight, (0, 0, 0, 0, 0, spare))
            self.layers.append(layer := Layer(x, affine, weight, form.stride, keeps=index % 2 == 1))
            if base:
                layer.held = base.layers[index].gates
            shortcut = None if layer.a is None or opening is None else _shortcut(opening, x)
            layer.forward(shortcut, gain, bias, form.eps)
            if form.running is not None:
                layer.statistics = _statistics(form.running, gain, bias, form.eps)
            x, affine = layer.z, layer.statistics
            opening = opening if layer.a is None else layer.a
        last = torch.addcmul(affine[1], x, affine[0]).add_(opening)
        self.open: Tensor = base.open if base else last.relu_().sign()
        self.features = (last.mul_(self.open) if base else last).mean((1, 2))

    def gradients(self, pooled: Tensor, *, again: bool = False) -> list[Tensor]:
        """The weights', from the features'. Unless it is needed `again`, the pass is used up."""
        layers = self.layers.copy() if again else self.layers
        gradient = closing = self.open * (pooled / self.open[0, ..., 0].numel())[:, None, None]
        sums = torch.stack([t.sum((0, 1, 2)) for t in (gradient, gradient * layers[-1].z)]).double()
        found: list[Tensor] = []
        while layers:
            layer, trains = layers.pop(), self.forms[len(layers)].running is None
            bypass = None if layer.a is None else _shortcut_gradient(closing, layer.x)
            in_place = layer.z.shape == layer.x.shape and not again
            passed = layer.z if in_place else torch.empty_like(layer.x)
            found[:0] = layer.backward(gradient, bypass, passed, sums, trains)
            gradient, closing = passed, closing if layer.a is None else passed
        return [found[0][:, : self.images.shape[1]], *found[1:]]


def _statistics(running: Tensor, gain: Tensor, bias: Tensor, eps: float) -> Tensor:
    """The rows of the kernels' `Statistics`."""
    mean, variance = running
    inverse = (variance + eps).rsqrt()
    return torch.stack([scale := gain * inverse, bias - mean * scale, mean, variance, inverse])


def _shortcut(a: Tensor, like: Tensor) -> Tensor:
    margin = (like.shape[3] - a.shape[3]) // 2
    return F.pad(a[:, ::2, ::2], (margin, margin)).contiguous() if margin else a


def _shortcut_gradient(gradient: Tensor, like: Tensor) -> Tensor:
    if not (margin := (gradient.shape[3] - like.shape[3]) // 2):
        return gradient
    spread = torch.zeros_like(like)
    spread[:, ::2, ::2] = gradient[..., margin:-margin]
    return spread
