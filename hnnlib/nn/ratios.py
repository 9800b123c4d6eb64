"""Ratios f(√z)/√z, which are smooth at z = 0 although their quotient form is not.

Every map of the ball is one of these in z = c‖x‖². Differentiating the quotient cancels badly
for small z, so a series takes over there.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def tanh_ratio(z: Tensor, margin: float) -> Tensor:
    """min(tanh √z, 1 − margin) / √z."""

    def quotient(z: Tensor) -> Tensor:
        root = z.sqrt()
        return root.tanh().clamp(max=1 - margin) / root

    return _series_near_zero(z, (1, -1 / 3, 2 / 15, -17 / 315), quotient)


def artanh_ratio(z: Tensor, margin: float) -> Tensor:
    """artanh(min(√z, 1 − margin)) / √z."""

    def quotient(z: Tensor) -> Tensor:
        root = z.sqrt()
        return root.clamp(max=1 - margin).atanh() / root

    return _series_near_zero(z, (1, 1 / 3, 1 / 5, 1 / 7), quotient)


def sinh_ratio(z: Tensor) -> Tensor:
    """sinh √z / √z."""

    def quotient(z: Tensor) -> Tensor:
        root = z.sqrt()
        return root.sinh() / root

    return _series_near_zero(z, (1, 1 / 6, 1 / 120, 1 / 5040), quotient)


def root_floor(dtype: torch.dtype) -> float:
    """A √c too small to change any digit of a ratio, whose powers still do not underflow."""
    return torch.finfo(dtype).tiny ** 0.25


def asinh_and_cosh(y: Tensor) -> tuple[Tensor, Tensor]:
    """asinh y and √(1 + y²), with no graph. torch.asinh is not vectorised on CPUs."""
    square = y * y
    cosh = (square + 1).sqrt_()
    return square.div_(cosh + 1).add_(y.abs()).log1p_().copysign_(y), cosh


def scaled_asinh(t: Tensor, c: Tensor) -> Tensor:
    """asinh(√c·t) / √c, which is t at c = 0.

    >>> scaled_asinh(torch.tensor([3.0, -3.0]), torch.tensor([0.0, 1.0]))
    tensor([ 3.0000, -1.8184])
    """
    return _ScaledAsinh.apply(t, c)


def _series_near_zero(
    z: Tensor, coefficients: tuple[float, ...], quotient: Callable[[Tensor], Tensor]
) -> Tensor:
    limit = 1e-4 if z.dtype == torch.float64 else 1e-2
    # Each branch sees only its own range, or the unused one would put NaN in the gradient.
    near = z < limit
    small = torch.where(near, z, 0.0)
    series = small * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        series = (series + coefficient) * small
    return torch.where(near, series + coefficients[0], quotient(torch.where(near, limit, z)))


def _asinh_slope_in_c(t: Tensor, c: Tensor) -> Tensor:
    def quotient(z: Tensor) -> Tensor:
        return ((1 + z).rsqrt() - _ScaledAsinh.apply(torch.ones_like(z), z)) / (2 * z)

    square = t * t
    return (
        square * t * _series_near_zero(c * square, (-1 / 6, 3 / 20, -15 / 112, 35 / 288), quotient)
    )


class _ScaledAsinh(torch.autograd.Function):
    """Needs no series going forward, and pays for one only when c is differentiated."""

    generate_vmap_rule = True

    @staticmethod
    def forward(t: Tensor, c: Tensor) -> Tensor:
        root = c.sqrt().clamp(min=root_floor(t.dtype))
        return asinh_and_cosh(t * root)[0] / root

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        t, c = ctx.saved_tensors
        needs_t, needs_c = ctx.needs_input_grad
        return (
            grad * _asinh_slope_in_t(t, c) if needs_t else None,
            grad * _asinh_slope_in_c(t, c) if needs_c else None,
        )

    @staticmethod
    def jvp(ctx: Any, t_dot: Tensor, c_dot: Tensor) -> Tensor:
        t, c = ctx.saved_tensors
        return t_dot * _asinh_slope_in_t(t, c) + c_dot * _asinh_slope_in_c(t, c)


def _asinh_slope_in_t(t: Tensor, c: Tensor) -> Tensor:
    return (t * t * c).add_(1).rsqrt()
