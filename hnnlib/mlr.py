"""Hyperbolic multinomial logistic regression (Eq. 7) in one matrix product."""

from typing import Any

import torch
from torch import Tensor

from hnnlib.geometry import MARGIN, Curvature, as_curvature
from hnnlib.precision import at_least_float32, without_autocast
from hnnlib.ratios import scaled_asinh, tanh_ratio


def mlr_logits(x: Tensor, shift: Tensor, normal: Tensor, c: Curvature) -> Tensor:
    """Logits (B, C) of points x (B, D), for hyperplanes through `shift` (C, D).

    With shift p, normal a, â = a/‖a‖ and β = ⟨p,â⟩/(1−c‖p‖²), Eq. 7 is

        (2‖a‖/√c) · asinh(2√c · [⟨x, â + 2cβp⟩ − β(1+c‖x‖²)] / (1−c‖x‖²)),

    which needs no B×C×D tensor. It is twice geoopt's signed, scaled `dist2plane`, and 4⟨x−p, a⟩
    at c = 0.

    >>> x, shift, normal = torch.tensor([[[0.5, 0.0]], [[0.3, 0.0]], [[1.0, 0.0]]])
    >>> mlr_logits(x, shift, normal, 1.0)
    tensor([[0.9591]])
    """
    if shift.shape != normal.shape or shift.ndim != 2 or x.shape[-1] != shift.shape[-1]:
        raise ValueError(
            "Expected x of shape (B, D), and shift and normal of shape (C, D), but got "
            f"{tuple(x.shape)}, {tuple(shift.shape)} and {tuple(normal.shape)}."
        )
    with without_autocast(x):
        x, shift, normal = at_least_float32(x, shift, normal)
        c = as_curvature(c, x)
        products = _RowProducts.apply(shift, normal)
        logits = _logits(x, _SquaredNorm.apply(x), shift, normal, products, c)
        return logits if x.ndim > 1 else logits.squeeze(0)


def tangent_mlr_logits(u: Tensor, shift: Tensor, normal: Tensor, c: Tensor) -> Tensor:
    """`mlr_logits(expmap0(u), expmap0(shift), normal, c)`, without forming the mapped points.

    Leading axes broadcast, so that a product of balls takes one call. c is not checked.
    """
    u_square = _SquaredNorm.apply(u)
    products = _RowProducts.apply(shift, normal)
    u_scale = tanh_ratio(c * u_square, MARGIN)
    shift_scale = tanh_ratio(c * products[0], MARGIN)
    return _logits(u, u_square, shift, normal, products, c, (u_scale, shift_scale))


def _logits(
    x: Tensor,
    x_square: Tensor,
    shift: Tensor,
    normal: Tensor,
    products: tuple[Tensor, Tensor, Tensor],
    c: Tensor,
    scales: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Eq. 7 for the rows of x and shift, each times its entry of `scales`."""
    shift_square, overlap, normal_square = products
    if scales is not None:
        x_scale, shift_scale = scales
        x_square = x_square * x_scale.square()
        shift_square = shift_square * shift_scale.square()
        overlap = overlap * shift_scale
    tiny = torch.finfo(x.dtype).eps
    offset = overlap / (1 - c * shift_square).clamp(min=tiny)  # β‖a‖
    tilt = offset * (2 * c)
    stretch = 2 / (1 - c * x_square).clamp(min=tiny)
    height = stretch - 1  # (1 + c‖x‖²) / (1 − c‖x‖²)
    if scales is not None:
        tilt, stretch = tilt * shift_scale, stretch * x_scale
    planes = torch.addcmul(normal, tilt, shift)
    flat = torch.addcmul((x @ planes.mT) * (2 * stretch), height, -4 * offset.mT)
    # 2‖a‖·asinh(√c·t/(2‖a‖))/√c is one scaled asinh of t, at curvature c/(4‖a‖²).
    return scaled_asinh(flat, c / (4 * normal_square.mT + tiny**2))


class _SquaredNorm(torch.autograd.Function):
    """`squared_norm` with one pass over x in each direction, where autograd takes five."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return torch.linalg.vector_norm(x, dim=-1, keepdim=True).square()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * grad)

    @staticmethod
    def jvp(ctx: Any, x_dot: Tensor) -> Tensor:
        return 2 * _dot(ctx.saved_tensors[0], x_dot)


class _RowProducts(torch.autograd.Function):
    """‖p‖², ⟨p,a⟩ and ‖a‖² of each row, whose gradients share two passes over each matrix."""

    generate_vmap_rule = True

    @staticmethod
    def forward(p: Tensor, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return _SquaredNorm.forward(p), _dot(p, a), _SquaredNorm.forward(a)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Any) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, pp: Tensor, pa: Tensor, aa: Tensor) -> tuple[Tensor, Tensor]:
        p, a = ctx.saved_tensors
        return torch.addcmul(a * pa, p, pp, value=2), torch.addcmul(p * pa, a, aa, value=2)

    @staticmethod
    def jvp(ctx: Any, p_dot: Tensor, a_dot: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        p, a = ctx.saved_tensors
        return 2 * _dot(p, p_dot), _dot(p, a_dot) + _dot(a, p_dot), 2 * _dot(a, a_dot)


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)
