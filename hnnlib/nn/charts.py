"""The two ways to give the MLR a point: in the ball, or as the tangent vector that maps to it.

Eq. 7 sees a point x through three numbers, which depend on the given vector v only by n = ‖v‖².
With λ = 2/(1 − c‖x‖²) they are `stretch`, for which λx = stretch·v; `height` = λ − 1; and
`bend` = (λ − 2)/n. For tangent vectors they have closed forms that spare the exponential map, and
the cancellation in 1 − c‖x‖².
"""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from hnnlib.nn.geometry import MARGIN
from hnnlib.nn.ratios import root_floor, sinh_ratio

#: The value of √c‖v‖ that the exponential map takes to the margin.
MAX_REACH = math.atanh(1 - MARGIN)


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
