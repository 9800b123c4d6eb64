"""Ways to turn a hypergradient into a new curvature (Eq. 132)."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from hnnlib.optim.hypergradients import Hypergradient
from hnnlib.optim.normalised_steps import NormalisedSteps
from hnnlib.optim.solvers import DIVERGED, INDEFINITE, TRUNCATED, unread

#: The ball is as good as flat at this reach.
MIN_REACH = 0.01


class Move(NamedTuple):
    c: Tensor
    #: The clipping radius if it is learned, and otherwise empty.
    clip: Tensor
    guarded: Tensor


class StepRule(ABC):
    """Steps of `lr`, in a coordinate of the rule's choice, for `size` hyper-parameters."""

    #: The worst solve whose estimate it steps along.
    worst_followed = TRUNCATED

    def __init__(self, size: int, lr: float) -> None:
        self.lr = lr
        self.normalised = NormalisedSteps(size)

    def slope(self, result: Hypergradient) -> Tensor:
        """What to step along, or NaN if c must stay."""
        status = unread(result, "status", result.value)
        # Too large a c makes H indefinite, and waiting for a sound solve would leave it there.
        direct = result.validation_direct + result.sharpness_direct
        sound = result.value.where(status <= self.worst_followed, torch.nan)
        return direct.where(status == INDEFINITE, sound)

    @abstractmethod
    def move(self, c: Tensor, clip: Tensor, slope: Tensor, radius: Tensor) -> Move:
        """`c` and `radius`, the tangent vectors' usual norm, have an entry for each ball."""


class ReachSteps(StepRule):
    """hnnlib's rule: Adam's steps in the reach √c·radius, up to `guard`."""

    def __init__(self, size: int, lr: float, guard: float | None) -> None:
        super().__init__(size, lr)
        self.guard = guard

    def move(self, c: Tensor, clip: Tensor, slope: Tensor, radius: Tensor) -> Move:
        # The slope in the reach's square: that in the reach itself would fade near 0.
        step = self.lr * self.normalised(slope * torch.cat([radius**-2, clip]))
        reach = (c.sqrt() * radius - step[: len(c)]).clamp(min=MIN_REACH)
        guard = math.inf if self.guard is None else self.guard
        guarded, reach = (reach > guard).any(), reach.clamp(max=guard)
        return Move((reach / radius) ** 2, clip * (-step[len(c) :]).exp(), guarded)


class PlainDescent(StepRule):
    """The paper's rule (Eq. 132). It stops at c = 0, below which there is no ball."""

    #: Algorithm 1 does not check its series.
    worst_followed = DIVERGED

    def move(self, c: Tensor, clip: Tensor, slope: Tensor, radius: Tensor) -> Move:
        moved = (c - self.lr * slope[: len(c)]).clamp(min=0)  # Eq. 132
        return Move(moved, clip, c.new_zeros((), dtype=torch.bool))
