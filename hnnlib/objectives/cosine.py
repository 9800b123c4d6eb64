"""The cosine classifier of LDAM and GCL, in flat space and on the ball."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hnnlib._utils.precision import at_least_float32
from hnnlib.backbones.classifier import Classifier, Standardize
from hnnlib.nn.head import HyperbolicHead
from hnnlib.nn.numerics import narrowed, product, projected
from hnnlib.objectives.task import Architecture


class CosineHead(nn.Module):
    """A flat head whose logits are `scale` times the cosine between a feature and a class's weight.

    If `dim` is given, a linear layer first projects the features to that many dimensions.
    """

    scale: Tensor

    def __init__(
        self, in_features: int, num_classes: int, *, scale: float, dim: int | None = None
    ) -> None:
        super().__init__()
        self.projection = nn.Identity() if dim is None else nn.Linear(in_features, dim)
        self.normal = nn.Linear(dim or in_features, num_classes, bias=False).weight
        self.register_buffer("scale", torch.tensor(float(scale)))

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.normal, a=5**0.5)  # as `nn.Linear` does

    def forward(self, features: Tensor) -> Tensor:
        # Half precision is too coarse for the margins that the losses subtract from the cosines.
        u, normal = at_least_float32(projected(features, self.projection), self.normal)
        logits = product(u * (self.scale / _norm(u)), (normal / _norm(normal)).mT)
        return narrowed(logits, features, self.normal.dtype)


class HyperbolicCosineHead(HyperbolicHead):
    """A head whose logits are `scale` times the hyperbolic counterpart of the cosine.

    A cosine is a point's signed distance from a hyperplane through the origin, divided by its
    distance from the origin. On the ball, for a tangent vector u at angle θ to the normal a, that
    ratio is

        asinh(sinh(t)·cos θ) / t,  with t = 2√c‖u‖.

    It lies in [−1, 1], so margins keep their meaning, and it is cos θ at c = 0. It equals the MLR's
    logit (Eq. 7) with no shift, divided by 4‖a‖‖u‖.
    """

    scale: Tensor
    can_steady = False  # changing the gain would change what the loss's margins mean

    def __init__(self, in_features: int, num_classes: int, *, scale: float, **ball: Any) -> None:
        ball.setdefault("shift_scale", 1.0)  # it has no shifts, and so no scales to measure
        super().__init__(in_features, num_classes, **ball)
        del self.shift
        self.register_buffer("shift", torch.zeros_like(self.normal))
        self._add_scalar("scale", scale)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.shift.zero_()

    def _logits(self, u: Tensor) -> Tensor:
        u, normal = at_least_float32(u, self.normal)
        return super()._logits(u) * (self.scale / 4 / _norm(u)) / _norm(normal).mT


def make_cosine_classifier(
    architecture: Architecture, scale: float, pretrained: bool
) -> Classifier:
    backbone, width = architecture.make_backbone(pretrained)
    head: nn.Module
    if architecture.geometry == "euclidean":
        head = CosineHead(width, architecture.num_classes, scale=scale, dim=architecture.dim)
    else:
        head = architecture.make_head(width, partial(HyperbolicCosineHead, scale=scale))
    return Classifier(Standardize(architecture.input_shape), backbone, head)


def _norm(vectors: Tensor) -> Tensor:
    """Return the vectors' norms, with a floor that keeps second derivatives finite at 0."""
    return vectors.square().sum(-1, keepdim=True).clamp(min=1e-12).sqrt()
