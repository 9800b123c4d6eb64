"""What the learner does only for hnnlib's own layers, whose features it can measure.

It lowers the c of an untrained head, keeps a clipped head's logits equally steep, and keeps the
features away from the ball's boundary. The *reach* is √c times the radius of the features.
"""

import math
from collections.abc import Callable
from typing import Any, Literal
from weakref import WeakMethod

import torch
from torch import Tensor

from hnnlib.nn.head import CLIPPED_SLOPE, HyperbolicHead
from hnnlib.nn.layers import ToBall
from hnnlib.optim.model_curvatures import Holder, ModelCurvatures
from hnnlib.optim.second_pass import gradients_of

Guard = float | Literal["auto"] | None

#: The largest reach that an untrained head starts at. A cosine head needs a flatter start.
STARTING_REACH, COSINE_STARTING_REACH = 1.0, 0.3
#: The default limits on the reach. `expmap0` saturates at 3.8, which is `geometry.MAX_REACH`.
CLIPPED_GUARD, PLAIN_GUARD = 1.5, 3.5
#: A plain head's limit under SGD. Unlike Adam's, SGD's steps grow with the logits' steepness, and
#: beyond this reach they overshoot.
PLAIN_SGD_GUARD = 2.5


def is_untrained(group: list[Holder]) -> bool:
    """Return whether the group is a single `HyperbolicHead` that has never been trained."""
    head = group[0].layer
    return len(group) == 1 and isinstance(head, HyperbolicHead) and head.is_untrained()


class HeadCare:
    """Sets each head's starting c, its gain and the limit on its reach.

    It changes nothing in the model until `start` is called.
    """

    def __init__(
        self, curvatures: ModelCurvatures, guard: Guard, steady: bool, adaptive: bool
    ) -> None:
        self.curvatures, self.guard = curvatures, guard
        self._plain_guard = PLAIN_GUARD if adaptive else PLAIN_SGD_GUARD
        #: For each entry of c, the largest reach that it may take.
        self.limit = torch.full_like(curvatures.radius, math.inf)
        for holder in curvatures.holders:
            head = holder.layer
            if (
                steady
                and isinstance(head, HyperbolicHead)
                and head.can_steady
                and head.clip is not None
            ):
                curvatures.steadied[head] = head.gain.clone()

    def start(self, untrained: list[Holder]) -> None:
        """Lower the c of untrained heads, and record each head's steepness and largest reach."""
        found, c = self.curvatures, self.curvatures.read()
        # Leave out any head whose weights were loaded after the learner was built.
        fresh = [it for it in untrained if getattr(it.layer, "first_normal", None) is not None]
        parts, radii = found.parts(c), found.parts(found.radius)
        for holder in fresh:
            is_cosine = not getattr(holder.layer, "can_steady", True)
            reach = COSINE_STARTING_REACH if is_cosine else STARTING_REACH
            parts[holder].copy_(parts[holder].fmin((reach / radii[holder]) ** 2))
            holder.tensor.copy_(parts[holder])
        for head, kept in found.steadied.items():
            steepness = found.steepness(head, c).nan_to_num(1.0)
            if any(holder.layer is head for holder in fresh):
                head.gain.copy_(head.logit_scale * CLIPPED_SLOPE / steepness)
            kept.copy_(head.gain * steepness)
        reaches = found.parts((c.sqrt() * found.radius).nan_to_num())
        for holder, limit in found.parts(self.limit).items():
            if isinstance(layer := holder.layer, ToBall) and self.guard is not None:
                usual = self._plain_guard if layer.clip is None else CLIPPED_GUARD
                guard = usual if self.guard == "auto" else self.guard
                # If a trained model is already beyond the guard, its present reach is the limit.
                limit.copy_(reaches[holder] * (holder not in fresh)).clamp_(min=guard)

    def highest_c(self) -> Tensor:
        return (self.limit / self.curvatures.radius) ** 2


def start_before_first_step(
    optimizer: Any, start: Callable[[], None], curvatures: ModelCurvatures
) -> None:
    """Make `optimizer` call `start` just before its first step.

    One step of SGD at a far too large c can throw the weights so far that training does not
    recover. So if `start` more than halves a c, that step's gradients, which were computed at the
    old c, are set to zero.
    """
    weak_start, is_done = WeakMethod(start), False

    def hook(*_: Any) -> None:
        nonlocal is_done
        if not is_done and (method := weak_start()) is not None:
            before, is_done = curvatures.read(), True
            method()
            is_current = (curvatures.read() >= before / 2).all()
            for gradient in gradients_of(optimizer):
                gradient.mul_(is_current.to(gradient.device))

    while hasattr(optimizer, "optimizer"):  # unwrap SAM and the trainers' wrappers
        optimizer = optimizer.optimizer
    optimizer.register_step_pre_hook(hook)
