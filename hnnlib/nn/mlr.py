"""Hyperbolic multinomial logistic regression (Eq. 7) in one matrix product."""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from hnnlib._utils.precision import at_least_float32, without_autocast
from hnnlib.nn.geometry import MAX_REACH, Curvature, as_curvature, squared_norm
from hnnlib.nn.numerics import (
    asinh_and_cosh,
    is_eager,
    product,
    root_floor,
    scaled_asinh,
    sinh_ratio,
)


class Lift(NamedTuple):
    stretch: Tensor
    height: Tensor
    bend: Tensor


class Chart(Protocol):
    def lift(self, n: Tensor, c: Tensor) -> Lift:
        """Differentiable to any order, in n and in c."""

    def lift_with_slopes(self, n: Tensor, c: Tensor) -> tuple[Lift, Lift]:
        """The same values and their derivatives in n, in few operations and with no graph."""


class BallChart:
    def lift(self, n: Tensor, c: Tensor) -> Lift:
        stretch = 2 / (1 - c * n).clamp(min=torch.finfo(n.dtype).eps)
        return Lift(stretch, stretch - 1, c * stretch)

    def lift_with_slopes(self, n: Tensor, c: Tensor) -> tuple[Lift, Lift]:
        lift = self.lift(n, c)
        slope = lift.stretch * lift.bend / 2
        return lift, Lift(slope, slope, c * slope)


class TangentChart:
    """With θ = √c‖v‖, capped at the margin, stretch = sinh 2θ/(√c‖v‖) and height = cosh 2θ."""

    def lift(self, n: Tensor, c: Tensor) -> Lift:
        square = c * n
        shrink = MAX_REACH**2 / square.clamp(min=MAX_REACH**2)
        capped = square * shrink
        ratio = sinh_ratio(capped)
        bend = 2 * c * shrink * ratio.square()
        rise = bend * n  # 2 sinh² θ
        return Lift(ratio * (shrink * (4 + 2 * rise)).sqrt(), 1 + rise, bend)

    def lift_with_slopes(self, n: Tensor, c: Tensor) -> tuple[Lift, Lift]:
        floor = root_floor(n.dtype)
        n = n.clamp(min=floor**2)
        reach = (c * n).sqrt_().clamp_(min=floor)
        free = reach < MAX_REACH
        capped = reach.clamp(max=MAX_REACH)
        sinh = capped.sinh()
        ratio = sinh / reach
        stretch = ratio * capped.cosh() * 2
        bend = ratio.square_() * (2 * c)
        height = sinh.square_() * 2 + 1
        height_slope = stretch * c * free
        # These two cancel for small n, but the chain rule multiplies their error by n again.
        stretch_slope = (height * free - stretch / 2) / n
        bend_slope = (height_slope - bend) / n
        return Lift(stretch, height, bend), Lift(stretch_slope, height_slope, bend_slope)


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
    if shift.shape != normal.shape or shift.ndim != 2 or x.shape[1:] != shift.shape[1:]:
        raise ValueError(
            "Expected x of shape (B, D), and shift and normal of shape (C, D), but got "
            f"{tuple(x.shape)}, {tuple(shift.shape)} and {tuple(normal.shape)}."
        )
    x, shift, normal = at_least_float32(x, shift, normal)
    return _logits(x, shift, normal, as_curvature(c, x), BallChart())


def tangent_mlr_logits(u: Tensor, shift: Tensor, normal: Tensor, c: Tensor) -> Tensor:
    """`mlr_logits(expmap0(u), expmap0(shift), normal, c)`, without forming the mapped points.

    All four may share a leading axis, so that a product of balls takes one call. c is not checked.
    """
    return _logits(u, shift, normal, c, TangentChart())


def _logits(x: Tensor, shift: Tensor, normal: Tensor, c: Tensor, chart: Chart) -> Tensor:
    ordinary = not c.requires_grad and is_eager(x, shift, normal, c)
    return (_Fused.apply if ordinary else _traced)(x, shift, normal, c, chart)


def _traced(x: Tensor, shift: Tensor, normal: Tensor, c: Tensor, chart: Chart) -> Tensor:
    """Eq. 7 in operations that autograd can take to any order, in c too."""
    squares = torch.cat([squared_norm(x), squared_norm(shift)], -2)  # one call lifts both
    point, anchor = _split(chart.lift(squares, c), x.shape[-2])
    overlap = (shift * normal).sum(-1, keepdim=True)
    planes = torch.addcmul(normal, overlap * anchor.bend, shift)
    half = product(x, planes.mT) * point.stretch - point.height * (overlap * anchor.stretch).mT
    inverse = _floored(squared_norm(normal)).rsqrt().mT
    return scaled_asinh(half * inverse, c) * (2 / inverse)  # Eq. 7


class _Fused(torch.autograd.Function):
    """`_traced` for ordinary training: its gradient by hand, in a third of the memory passes.

    It reuses its large tensors, since fresh memory costs more than the arithmetic on it.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: Tensor, a: Tensor, c: Tensor, chart: Chart) -> Tensor:
        squares = torch.cat([_norm(x), _norm(p)], -2).square_()
        values, slopes = chart.lift_with_slopes(squares, c)
        point, anchor = _split(values, x.shape[-2])
        planes = p * a
        overlap = planes.sum(-1, keepdim=True)
        tilt, offset = overlap * anchor.bend, overlap * anchor.stretch
        torch.addcmul(a, tilt, p, out=planes)
        a_square = _floored(_norm(a).square_())
        root = (c / a_square.mT).sqrt_().clamp_(min=root_floor(x.dtype))
        sinh = product(x, planes.mT).mul_(point.stretch)
        sinh.addcmul_(point.height, offset.mT, value=-1).mul_(root)
        angle, cosh = asinh_and_cosh(sinh)
        ctx.save_for_backward(x, p, a, c, planes, angle, sinh, cosh)
        ctx.chart, ctx.rows = chart, (point, anchor, slopes, overlap, tilt, offset, a_square, root)
        return angle * (2 / root)  # Eq. 7

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, p, a, c, planes, angle, sinh, cosh = ctx.saved_tensors
        if torch.is_grad_enabled() or torch._C._functorch.is_legacy_batchedtensor(grad):
            return (*_traced_gradients(grad, (x, p, a), c, ctx.chart), None, None)
        point, anchor, slopes, overlap, tilt, offset, a_square, root = ctx.rows
        point_slope, anchor_slope = _split(slopes, x.shape[-2])
        d_half = (grad / cosh).mul_(2)
        d_height, d_offset = -product(d_half, offset), -product(point.height.mT, d_half).mT
        share = d_half * sinh
        d_product = d_half.mul_(point.stretch)
        d_x = d_p = d_a = None
        if ctx.needs_input_grad[0]:
            d_stretch = (product(share, 1 / root.mT) - d_height * point.height) / point.stretch
            d_square = d_stretch * point_slope.stretch + d_height * point_slope.height
            d_x = product(d_product, planes).addcmul_(x, d_square, value=2)
        if ctx.needs_input_grad[1] or ctx.needs_input_grad[2]:
            d_planes = product(d_product.mT, x)
            scratch = d_planes * p
            d_tilt = scratch.sum(-1, keepdim=True)
            d_overlap = d_tilt * anchor.bend + d_offset * anchor.stretch
            d_square = overlap * (d_tilt * anchor_slope.bend + d_offset * anchor_slope.stretch)
            d_p = torch.mul(d_planes, tilt, out=scratch)
            d_p.addcmul_(a, d_overlap).addcmul_(p, d_square, value=2)
            # The logit is homogeneous in (half, ‖a‖), which gives its slope in ‖a‖.
            growth = share.addcmul_(grad, angle, value=-2).sum(-2, keepdim=True) / -root
            d_a = d_planes.addcmul_(p, d_overlap).addcmul_(a, growth.mT / a_square)
        return d_x, d_p, d_a, None, None


def _traced_gradients(
    grad: Tensor, inputs: tuple[Tensor, ...], c: Tensor, chart: Chart
) -> list[Tensor]:
    keep_graph = torch.is_grad_enabled()
    with torch.enable_grad(), without_autocast(c):
        # Views, or an input that was computed from another would have its share counted twice.
        x, p, a = (t.view_as(t) if t.requires_grad else t.detach().requires_grad_() for t in inputs)
        logits = _traced(x, p, a, c, chart)
        return list(torch.autograd.grad(logits, (x, p, a), grad, create_graph=keep_graph))


def _split(lift: Lift, rows: int) -> tuple[Lift, Lift]:
    points, anchors = zip(
        *(t.split_with_sizes([rows, t.shape[-2] - rows], -2) for t in lift), strict=True
    )
    return Lift(*points), Lift(*anchors)


def _norm(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True)


def _floored(normal_square: Tensor) -> Tensor:
    """Keeps two derivatives of c/‖a‖² finite at a normal of zero, whose logits are zero."""
    return normal_square.clamp(min=torch.finfo(normal_square.dtype).eps ** 1.5)
