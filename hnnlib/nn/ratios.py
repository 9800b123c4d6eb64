"""Ratios f(√z)/√z, which are smooth at z = 0 although their quotient form is not.

Every map of the ball is one of these in z = c‖x‖². Differentiating the quotient cancels badly
for small z, so a series takes over there.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from hnnlib.nn.numerics import is_transformed


def tanh_ratio(z: Tensor, margin: float) -> Tensor:
    """min(tanh √z, 1 − margin) / √z."""
    return _ratio(z, lambda root: root.tanh().clamp(max=1 - margin), (-1 / 3, 2 / 15, -17 / 315))


def artanh_ratio(z: Tensor, margin: float) -> Tensor:
    """artanh(min(√z, 1 − margin)) / √z."""
    return _ratio(z, lambda root: root.clamp(max=1 - margin).atanh(), (1 / 3, 1 / 5, 1 / 7))


def sinh_ratio(z: Tensor) -> Tensor:
    """sinh √z / √z."""
    return _ratio(z, torch.sinh, (1 / 6, 1 / 120, 1 / 5040))


def root_floor(dtype: torch.dtype) -> float:
    """A √c too small to change any digit of a ratio, whose powers still do not underflow."""
    return torch.finfo(dtype).tiny ** 0.25


def asinh_and_cosh(y: Tensor) -> tuple[Tensor, Tensor]:
    """asinh y and √(1 + y²), with no graph. torch.asinh is not vectorised on CPUs."""
    y = y.detach()
    cosh = torch.addcmul(y.new_ones(()), y, y).sqrt_()
    angle = cosh + 1  # and then, in the same memory, log(1 + |y|·(1 + |y|/(1 + cosh)))
    torch.addcmul(y, y, torch.div(y, angle, out=angle).abs_(), out=angle)
    return angle.abs_().log1p_().copysign_(y), cosh


def scaled_asinh(t: Tensor, c: Tensor) -> Tensor:
    """asinh(√c·t) / √c, which is t at c = 0.

    >>> scaled_asinh(torch.tensor([3.0, -3.0]), torch.tensor([0.0, 1.0]))
    tensor([ 3.0000, -1.8184])
    """
    # Only a derivative in c needs the series. Under vmap, `requires_grad` does not tell of one.
    if c.requires_grad or is_transformed(c):
        return t * _ratio(c * t * t, torch.asinh, (-1 / 6, 3 / 40, -5 / 112))
    root = c.sqrt().clamp(min=root_floor(t.dtype))
    return (t * root).asinh() / root


def _ratio(z: Tensor, f: Callable[[Tensor], Tensor], coefficients: tuple[float, ...]) -> Tensor:
    """f(√z)/√z, whose series is 1 and then these coefficients."""
    # Each branch sees only its own range, or the unused one would put NaN in the gradient.
    near = z < (1e-4 if z.dtype == torch.float64 else 1e-2)
    small, root = torch.where(near, z, 0.0), torch.where(near, 0.5, z).sqrt()
    series = small * coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        series = (series + coefficient) * small
    return torch.where(near, series + 1, f(root) / root)
