"""Hyperbolic multinomial logistic regression, or MLR (Eq. 7), in one matrix product.

A class's logit is the signed distance from the point x to the class's hyperplane, times a scale.
The hyperplane passes through the point p, with normal a. With λ_x = 2/(1 − c‖x‖²), this module
computes Eq. 7 as

    (2‖a‖/√c) · asinh(√c/‖a‖ · [⟨λ_x·x, a + c·λ_p·⟨p,a⟩·p⟩ − (λ_x − 1)·λ_p·⟨p,a⟩]).

x and p may be given as points of the ball, or as the tangent vectors that `expmap0` maps to them.
The second form never computes 1 − c‖x‖², which loses its digits near the boundary.
"""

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


def mlr_logits(x: Tensor, shift: Tensor, normal: Tensor, c: Curvature) -> Tensor:
    """Return the logits (B, C) of points x (B, D), for hyperplanes through `shift` (C, D).

    With shift p, normal a, â = a/‖a‖ and β = ⟨p,â⟩/(1−c‖p‖²), Eq. 7 is

        (2‖a‖/√c) · asinh(2√c · [⟨x, â + 2cβp⟩ − β(1+c‖x‖²)] / (1−c‖x‖²)),

    which needs no B×C×D tensor. It is twice geoopt's signed, scaled `dist2plane`, and 4⟨x−p, a⟩ at
    c = 0.

    Args:
        x: The points to classify, which must lie inside the ball.
        shift: For each class, a point of the ball through which its hyperplane passes.
        normal: For each class, the normal of its hyperplane, of shape (C, D).
        c: The ball's curvature is −c.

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
    return _logits(x, shift, normal, as_curvature(c, x), BallPoints())


def tangent_mlr_logits(u: Tensor, shift: Tensor, normal: Tensor, c: Tensor) -> Tensor:
    """Return `mlr_logits(expmap0(u), expmap0(shift), normal, c)`, without computing `expmap0`.

    All four arguments may share a leading axis, so that a product of balls takes one call. c is not
    checked.
    """
    return _logits(u, shift, normal, c, TangentVectors())


class LambdaTerms(NamedTuple):
    """The three terms through which λ enters Eq. 7, for a point x that is given as a vector v.

    v is x itself or its tangent vector. Each term depends on v only through n = ‖v‖².
    """

    #: λ‖x‖/‖v‖, so that λ·x = lam_ratio·v.
    lam_ratio: Tensor
    #: λ − 1.
    lam_minus_1: Tensor
    #: (λ − 2)/n, which is c·λ‖x‖²/‖v‖².
    lam_excess: Tensor


class InputSpace(Protocol):
    """Whether the given vectors are points of the ball or tangent vectors at its origin."""

    def terms(self, n: Tensor, c: Tensor) -> LambdaTerms:
        """Return the terms at n = ‖v‖². They are differentiable to any order, in n and in c."""

    def terms_and_slopes(self, n: Tensor, c: Tensor) -> tuple[LambdaTerms, LambdaTerms]:
        """Return the terms and their derivatives in n, quickly and without gradients."""


class BallPoints:
    """The given vectors are the points themselves, so `lam_ratio` is λ."""

    def terms(self, n: Tensor, c: Tensor) -> LambdaTerms:
        lam_ratio = 2 / (1 - c * n).clamp(min=torch.finfo(n.dtype).eps)
        return LambdaTerms(lam_ratio, lam_ratio - 1, c * lam_ratio)

    def terms_and_slopes(self, n: Tensor, c: Tensor) -> tuple[LambdaTerms, LambdaTerms]:
        terms = self.terms(n, c)
        slope = terms.lam_ratio * terms.lam_excess / 2
        return terms, LambdaTerms(slope, slope, c * slope)


class TangentVectors:
    """The given vectors are tangent vectors at the origin.

    With θ = √c‖v‖, capped at the margin, `lam_ratio` is sinh 2θ/(√c‖v‖) and λ − 1 is cosh 2θ.
    """

    def terms(self, n: Tensor, c: Tensor) -> LambdaTerms:
        square = c * n
        shrink = MAX_REACH**2 / square.clamp(min=MAX_REACH**2)
        capped = square * shrink
        ratio = sinh_ratio(capped)
        lam_excess = 2 * c * shrink * ratio.square()
        rise = lam_excess * n  # 2 sinh² θ
        return LambdaTerms(ratio * (shrink * (4 + 2 * rise)).sqrt(), 1 + rise, lam_excess)

    def terms_and_slopes(self, n: Tensor, c: Tensor) -> tuple[LambdaTerms, LambdaTerms]:
        floor = root_floor(n.dtype)
        n = n.clamp(min=floor**2)
        theta = (c * n).sqrt_().clamp_(min=floor)
        uncapped = theta < MAX_REACH
        capped = theta.clamp(max=MAX_REACH)
        sinh = capped.sinh()
        ratio = sinh / theta
        lam_ratio = ratio * capped.cosh() * 2
        lam_excess = ratio.square_() * (2 * c)
        lam_minus_1 = sinh.square_() * 2 + 1
        lam_minus_1_slope = lam_ratio * c * uncapped
        # These two lose digits for small n, but the chain rule multiplies their error by n again.
        lam_ratio_slope = (lam_minus_1 * uncapped - lam_ratio / 2) / n
        lam_excess_slope = (lam_minus_1_slope - lam_excess) / n
        slopes = LambdaTerms(lam_ratio_slope, lam_minus_1_slope, lam_excess_slope)
        return LambdaTerms(lam_ratio, lam_minus_1, lam_excess), slopes


def _logits(x: Tensor, shift: Tensor, normal: Tensor, c: Tensor, space: InputSpace) -> Tensor:
    """Return Eq. 7, with the hand-written gradient wherever that is enough."""
    ordinary = not c.requires_grad and is_eager(x, shift, normal, c)
    return (_FusedLogits.apply if ordinary else _autograd_logits)(x, shift, normal, c, space)


def _autograd_logits(
    x: Tensor, shift: Tensor, normal: Tensor, c: Tensor, space: InputSpace
) -> Tensor:
    """Return Eq. 7 in operations that autograd can differentiate to any order, also in c."""
    squares = torch.cat([squared_norm(x), squared_norm(shift)], -2)  # one call serves x and p
    at_x, at_p = _split(space.terms(squares, c), x.shape[-2])
    p_dot_a = (shift * normal).sum(-1, keepdim=True)
    planes = torch.addcmul(normal, p_dot_a * at_p.lam_excess, shift)
    bracket = (
        product(x, planes.mT) * at_x.lam_ratio - at_x.lam_minus_1 * (p_dot_a * at_p.lam_ratio).mT
    )
    inverse = _floored(squared_norm(normal)).rsqrt().mT
    return scaled_asinh(bracket * inverse, c) * (2 / inverse)  # Eq. 7


class _FusedLogits(torch.autograd.Function):
    """Eq. 7 with a hand-written gradient, for ordinary training steps.

    It gives the values of `_autograd_logits` in a third of the passes over memory. It reuses its
    large tensors, since allocating one costs more than the arithmetic on it. In `backward`,
    `d_name` is the gradient of the loss with respect to `name`, and `bracket` is the term in square
    brackets at the top of this file.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: Tensor, a: Tensor, c: Tensor, space: InputSpace) -> Tensor:
        squares = torch.cat([_norm(x), _norm(p)], -2).square_()
        values, slopes = space.terms_and_slopes(squares, c)
        at_x, at_p = _split(values, x.shape[-2])
        planes = p * a
        p_dot_a = planes.sum(-1, keepdim=True)
        tilt, offset = p_dot_a * at_p.lam_excess, p_dot_a * at_p.lam_ratio
        torch.addcmul(a, tilt, p, out=planes)
        a_square = _floored(_norm(a).square_())
        root = (c / a_square.mT).sqrt_().clamp_(min=root_floor(x.dtype))
        sinh = product(x, planes.mT).mul_(at_x.lam_ratio)
        sinh.addcmul_(at_x.lam_minus_1, offset.mT, value=-1).mul_(root)
        angle, cosh = asinh_and_cosh(sinh)
        ctx.save_for_backward(x, p, a, c, planes, angle, sinh, cosh)
        ctx.space, ctx.rows = space, (at_x, at_p, slopes, p_dot_a, tilt, offset, a_square, root)
        return angle * (2 / root)  # Eq. 7

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, p, a, c, planes, angle, sinh, cosh = ctx.saved_tensors
        if torch.is_grad_enabled() or torch._C._functorch.is_legacy_batchedtensor(grad):
            return (*_autograd_gradients(grad, (x, p, a), c, ctx.space), None, None)
        at_x, at_p, slopes, p_dot_a, tilt, offset, a_square, root = ctx.rows
        at_x_slope, at_p_slope = _split(slopes, x.shape[-2])
        d_bracket = (grad / cosh).mul_(2)
        d_lam_minus_1 = -product(d_bracket, offset)
        d_offset = -product(at_x.lam_minus_1.mT, d_bracket).mT
        share = d_bracket * sinh
        d_product = d_bracket.mul_(at_x.lam_ratio)
        d_x = d_p = d_a = None
        if ctx.needs_input_grad[0]:
            d_lam_ratio = (
                product(share, 1 / root.mT) - d_lam_minus_1 * at_x.lam_minus_1
            ) / at_x.lam_ratio
            d_square = d_lam_ratio * at_x_slope.lam_ratio + d_lam_minus_1 * at_x_slope.lam_minus_1
            d_x = product(d_product, planes).addcmul_(x, d_square, value=2)
        if ctx.needs_input_grad[1] or ctx.needs_input_grad[2]:
            d_planes = product(d_product.mT, x)
            scratch = d_planes * p
            d_tilt = scratch.sum(-1, keepdim=True)
            d_p_dot_a = d_tilt * at_p.lam_excess + d_offset * at_p.lam_ratio
            d_square = p_dot_a * (d_tilt * at_p_slope.lam_excess + d_offset * at_p_slope.lam_ratio)
            d_p = torch.mul(d_planes, tilt, out=scratch)
            d_p.addcmul_(a, d_p_dot_a).addcmul_(p, d_square, value=2)
            # The logit is homogeneous in (bracket, ‖a‖), which gives its slope in ‖a‖.
            growth = share.addcmul_(grad, angle, value=-2).sum(-2, keepdim=True) / -root
            d_a = d_planes.addcmul_(p, d_p_dot_a).addcmul_(a, growth.mT / a_square)
        return d_x, d_p, d_a, None, None


def _autograd_gradients(
    grad: Tensor, inputs: tuple[Tensor, ...], c: Tensor, space: InputSpace
) -> list[Tensor]:
    """Return the gradients in x, p and a through autograd, for second derivatives and vmap."""
    keep_graph = torch.is_grad_enabled()
    with torch.enable_grad(), without_autocast(c):
        # Without views, an input that was computed from another would get its gradient twice.
        x, p, a = (t.view_as(t) if t.requires_grad else t.detach().requires_grad_() for t in inputs)
        logits = _autograd_logits(x, p, a, c, space)
        return list(torch.autograd.grad(logits, (x, p, a), grad, create_graph=keep_graph))


def _split(terms: LambdaTerms, rows: int) -> tuple[LambdaTerms, LambdaTerms]:
    """Split terms that were computed for x and p together. The first `rows` belong to x."""
    of_x, of_p = zip(
        *(t.split_with_sizes([rows, t.shape[-2] - rows], -2) for t in terms), strict=True
    )
    return LambdaTerms(*of_x), LambdaTerms(*of_p)


def _norm(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True)


def _floored(normal_square: Tensor) -> Tensor:
    """Return ‖a‖², raised to a tiny lower limit.

    This keeps the first two derivatives of c/‖a‖² finite for a zero normal, whose logits are zero.
    """
    return normal_square.clamp(min=torch.finfo(normal_square.dtype).eps ** 1.5)
