"""Layers into, within and out of the ball. Each holds its curvature as a buffer."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hnnlib._utils.precision import at_least_float32, without_autocast
from hnnlib.nn import geometry


class CurvedModule(nn.Module):
    """A layer that depends on c. It is saved in `state_dict`, and no optimiser sees it."""

    c: Tensor

    def __init__(self, c: float | Sequence[float] | Tensor) -> None:
        super().__init__()
        # A copy, so that two models never share a curvature by accident.
        own = torch.as_tensor(c, dtype=torch.get_default_dtype(), device="cpu").detach().clone()
        geometry.check_curvature(own)
        self.register_buffer("c", own.to(torch.get_default_device()))

    def extra_repr(self) -> str:
        return "" if self.c.is_meta else "c=" + ", ".join(f"{c:.4g}" for c in self.c.flatten())


def curved_modules(model: nn.Module) -> list[CurvedModule]:
    return [module for module in model.modules() if isinstance(module, CurvedModule)]


@torch.no_grad()
def set_curvature(model: nn.Module, c: float | Tensor) -> None:
    """Give every hyperbolic layer of `model` the curvature c."""
    c = torch.as_tensor(c, dtype=None if isinstance(c, Tensor) else torch.float64)
    geometry.check_curvature(c)
    curved = curved_modules(model)
    if not curved:
        raise ValueError("The model has no hyperbolic layer, so it has no curvature to set.")
    for module in curved:
        module.c.copy_(c)


class ToBall(CurvedModule):
    """Features → optional linear projection to `dim` → clipping to norm `clip` → exp₀."""

    clip: Tensor | None

    def __init__(
        self,
        in_features: int,
        *,
        dim: int | None = None,
        c: float | Sequence[float] | Tensor = 1.0,
        clip: float | None = 1.0,
    ) -> None:
        super().__init__(c)
        if in_features < 1 or (dim is not None and dim < 1):
            raise ValueError(f"in_features and dim must be positive, not {in_features} and {dim}.")
        if clip is not None and not 0 < clip < math.inf:
            raise ValueError(
                f"clip must be a positive radius, or None for no clipping, not {clip}."
            )
        self.in_features = in_features
        self.dim = dim or in_features
        self.projection = None if dim is None else nn.Linear(in_features, dim)
        self.register_buffer("clip", None if clip is None else torch.tensor(float(clip)))

    def tangent(self, features: Tensor) -> Tensor:
        """The vectors that the exponential map receives, in float32 or wider."""
        if features.shape[-1] != self.in_features:
            raise ValueError(
                f"Expected {self.in_features} features on the last axis, "
                f"but got shape {tuple(features.shape)}."
            )
        with without_autocast(features):
            u, _ = at_least_float32(features, self.c)
            if self.projection is not None:
                u = F.linear(*at_least_float32(u, self.projection.weight, self.projection.bias))
            return u if self.clip is None else geometry.clip_features(u, self.clip.to(u.dtype))

    def by_ball(self, vectors: Tensor) -> Tensor:
        """(..., dim) as (..., balls, dim/balls), with one ball for each entry of c."""
        return vectors.unflatten(-1, (self.c.numel(), -1))

    def embed(self, features: Tensor) -> Tensor:
        """The features as points of the ball."""
        u = self.by_ball(self.tangent(features))
        return geometry.expmap0(u, self.c.view(-1, 1)).flatten(-2)

    def forward(self, features: Tensor) -> Tensor:
        return self.embed(features)


def find_ball(model: nn.Module) -> ToBall | None:
    """The first layer that takes features into the ball, or None in a flat model."""
    return next((module for module in model.modules() if isinstance(module, ToBall)), None)


class FromBall(CurvedModule):
    """log₀, which turns points back into features for a Euclidean layer or a head."""

    def __init__(self, *, c: float | Tensor = 1.0) -> None:
        super().__init__(c)

    def forward(self, x: Tensor) -> Tensor:
        return geometry.logmap0(*at_least_float32(x, self.c))


class HyperbolicLinear(CurvedModule):
    """exp₀(W·log₀ x) ⊕ exp₀(b), from ball to ball (Eq. 6). At c = 0 it is Wx + b.

    >>> HyperbolicLinear(3, 2, c=0.5)(torch.full((5, 3), 0.1)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self, in_features: int, out_features: int, *, c: float | Tensor = 1.0, bias: bool = True
    ) -> None:
        super().__init__(c)
        initial = nn.Linear(in_features, out_features, bias=bias)
        self.in_features, self.out_features = in_features, out_features
        self.weight = initial.weight
        self.bias: nn.Parameter | None = initial.bias

    def forward(self, x: Tensor) -> Tensor:
        with without_autocast(x):
            x, weight, c = at_least_float32(x, self.weight, self.c)
            y = geometry.expmap0(F.linear(geometry.logmap0(x, c), weight), c)
            if self.bias is None:
                return y
            bias = geometry.expmap0(self.bias.to(x.dtype), c)
            return geometry.project(geometry.mobius_add(y, bias, c), c)  # Eq. 6
