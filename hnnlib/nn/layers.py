"""Layers that map into, within and out of the ball. Each holds its curvature as a buffer."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from hnnlib._utils.model_state import Copies
from hnnlib._utils.precision import at_least_float32, autocasts
from hnnlib.nn import geometry
from hnnlib.nn.numerics import narrowed, product, projected


class CurvedModule(nn.Module):
    """The base class of layers that depend on c.

    c is a buffer, so it is saved in `state_dict` and no optimiser sees it. In a half-precision
    model, c and the other scalar buffers stay in float32. Otherwise rounding would swallow the
    learner's small steps, and their gradients would overflow.
    """

    c: Tensor
    #: The type that the layer was built in or converted to. c may be in a wider one.
    _dtype = torch.float32

    def __init__(self, c: float | Sequence[float] | Tensor) -> None:
        super().__init__()
        self._dtype = torch.get_default_dtype()
        wide = torch.promote_types(self._dtype, torch.float32)
        # A copy, so that two models never share a curvature by accident.
        own = torch.as_tensor(c, dtype=wide, device="cpu").detach().clone()
        geometry.check_curvature(own)
        self.register_buffer("c", own.to(torch.get_default_device()))
        #: The buffers' starting values, for `reset_parameters`. They are plain numbers, because a
        #: tensor on the meta device holds no values.
        self._first_values: dict[str, Any] = {"c": own.flatten().tolist()}
        self._built_empty = self.c.is_meta

    def _add_scalar(self, name: str, value: float) -> None:
        self.register_buffer(name, self.c.new_tensor(value))
        self._first_values[name] = [float(value)]

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Initialise the weights again, and give c and the other buffers their starting values."""
        for name, values in self._first_values.items():
            buffer = self.get_buffer(name)
            buffer.view(-1).copy_(buffer.new_tensor(values))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # Hugging Face's `from_pretrained` initialises only the layers that it knows. On the others
        # it just sets this flag, so this layer must initialise itself.
        if name == "_is_hf_initialized" and value and self._built_empty:
            self._reset_unloaded()

    def _reset_unloaded(self) -> None:
        """Reset the tensors that transformers has neither loaded nor written to."""
        own = [*self.parameters(recurse=False), *self.buffers(recurse=False)]
        unloaded = [t for t in own if not hasattr(t, "_is_hf_initialized")]
        if empty := {t for t in unloaded if t.is_inference() or not t._version}:
            others = Copies(t for t in (*self.parameters(), *self.buffers()) if t not in empty)
            self.reset_parameters()
            others.restore()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        self._dtype = fn(self.c.new_empty(0, dtype=self._dtype)).dtype
        for name in before.keys() & {"c", "clip", "gain", "measured_shift_scale"}:
            if getattr(self, name).itemsize < 4:
                setattr(self, name, before[name].to(self.c.device, torch.float32))
        return self

    def _narrowed_points(self, points: Tensor, x: Tensor) -> Tensor:
        """Return the points in the layer's own type, safely inside the ball in bfloat16."""
        if x.dtype == self._dtype == torch.bfloat16 and not autocasts(x):
            c = self.c.view(-1, 1) / (1 - torch.finfo(x.dtype).eps) ** 2
            points = geometry.project(points.unflatten(-1, (len(c), -1)), c).flatten(-2)
        return narrowed(points, x, self._dtype)

    def extra_repr(self) -> str:
        return "" if self.c.is_meta else "c=" + ", ".join(f"{c:.4g}" for c in self.c.flatten())


def curved_modules(model: nn.Module) -> list[CurvedModule]:
    return [module for module in model.modules() if isinstance(module, CurvedModule)]


@torch.no_grad()
def set_curvature(model: nn.Module, c: float | Sequence[float] | Tensor) -> None:
    """Give every hyperbolic layer of `model` the curvature c, or one c for each of its balls."""
    c = torch.as_tensor(c, dtype=None if isinstance(c, Tensor) else torch.float64)
    geometry.check_curvature(c)
    curved = curved_modules(model)
    if not curved:
        raise ValueError("The model has no hyperbolic layer, so it has no curvature to set.")
    if misfits := [module for module in curved if c.numel() not in (1, module.c.numel())]:
        raise ValueError(
            f"c has {c.numel()} values, one for each ball of a layer, but a "
            f"{type(misfits[0]).__name__} has {misfits[0].c.numel()}. To give layers different "
            "curvatures, call set_curvature on each of them."
        )
    for module in curved:
        module.c.view(-1).copy_(c.flatten())


class ToBall(CurvedModule):
    """Maps features to points of the ball.

    It projects them to `dim` dimensions if that is given, shortens them to a norm of at most
    `clip`, and applies the exponential map exp₀.
    """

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
        if clip is None:
            self.register_buffer("clip", None)
        else:
            self._add_scalar("clip", clip)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.projection is not None:
            self.projection.reset_parameters()

    def tangent(self, features: Tensor) -> Tensor:
        """Return the projected and clipped features that exp₀ receives, in float32 or wider."""
        if features.shape[-1] != self.in_features:
            raise ValueError(
                f"Expected {self.in_features} features on the last axis, "
                f"but got shape {tuple(features.shape)}."
            )
        u = projected(at_least_float32(features, self.c)[0], self.projection)
        return u if self.clip is None else geometry.clip_features(u, self.clip.to(u.dtype))

    def by_ball(self, vectors: Tensor) -> Tensor:
        """Reshape (..., dim) to (..., balls, dim/balls), with one ball for each entry of c."""
        return vectors.unflatten(-1, (self.c.numel(), -1))

    def embed(self, features: Tensor) -> Tensor:
        """Return the features as points of the ball, in float32 or wider."""
        u = self.by_ball(self.tangent(features))
        return geometry.expmap0(u, self.c.view(-1, 1)).flatten(-2)

    def forward(self, features: Tensor) -> Tensor:
        return self._narrowed_points(self.embed(features), features)


def find_ball(model: nn.Module) -> ToBall | None:
    """Return the first layer that takes features into the ball, or None if there is none."""
    return next((module for module in model.modules() if isinstance(module, ToBall)), None)


class FromBall(CurvedModule):
    """Maps points of the ball back to features by log₀, for a Euclidean layer or a head."""

    def __init__(self, *, c: float | Tensor = 1.0) -> None:
        super().__init__(c)

    def forward(self, x: Tensor) -> Tensor:
        return narrowed(geometry.logmap0(*at_least_float32(x, self.c)), x, self._dtype)


class HyperbolicLinear(CurvedModule):
    """A linear layer from ball to ball: exp₀(W·log₀ x) ⊕ exp₀(b) (Eq. 6). At c = 0 it is Wx + b.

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

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.Linear.reset_parameters(self)  # type: ignore[arg-type]

    def forward(self, x: Tensor) -> Tensor:
        points, weight, c = at_least_float32(x, self.weight, self.c)
        y = geometry.expmap0(product(geometry.logmap0(points, c), weight.mT), c)
        if self.bias is not None:
            bias = geometry.expmap0(self.bias.to(y.dtype), c)
            y = geometry.project(geometry.mobius_add(y, bias, c), c)  # Eq. 6
        return self._narrowed_points(y, x)
