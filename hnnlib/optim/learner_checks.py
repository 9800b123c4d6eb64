"""The checks that the curvature learner makes when it is built, and its later warnings."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from hnnlib.optim.cycle import Cycle
from hnnlib.optim.model_curvatures import ModelCurvatures
from hnnlib.optim.second_pass import weights_of
from hnnlib.optim.solvers import STATUSES

#: At most this many validation batches are read in search of a second class.
BATCHES_SEARCHED = 100
FAILURES_BEFORE_WARNING = 10

_EVENTS = (*STATUSES, "guarded")
#: Only the first of these that applies is reported, so causes come before their effect.
_FAULTS = (
    "The loss of a validation batch is not finite, so c cannot learn from it. Look for NaN "
    "or inf in val_batches, and in the model's weights.",
    "The features that reach the hyperbolic head have norm 0, where c has no effect and cannot be "
    "learned. Look for inputs of zeros, or a layer that is dead or starts at zero.",
    f"{FAILURES_BEFORE_WARNING} curvature updates in a row failed, so c is stuck. The solves so "
    "far: {counts}. {advice}",
)


def check_numbers(options: dict[str, Any]) -> None:
    """Raise ValueError for any of the learner's numerical keywords that is out of its range."""
    for name, value in options.items():
        if name == "guard" and isinstance(value, str) and value != "auto":
            raise ValueError(f'guard must be a number, "auto" or None, not {value!r}.')
        if not isinstance(value, int | float):
            continue
        if name in ("every", "guard") and not value > 0:
            raise ValueError(f"{name} must be positive, not {value}.")
        if name in ("every", "steps") and value % 1:
            raise ValueError(f"{name} must be a whole number, not {value}.")
        if name != "guard" and not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and at least 0, not {value}.")


def first_batch(batches: Iterable[Any], unpack: Callable[[Any], tuple[Any, Any]]) -> Any:
    """Return the first validation batch as (x, y), and warn if the batches hold only one class."""
    cycle = Cycle(batches)
    _, y = first = unpack(next(cycle))
    classes: set[int] = set()
    while isinstance(y, Tensor) and not (y.is_floating_point() or y.is_meta):
        classes |= {label for label in y.unique().tolist() if label >= 0}
        if len(classes) > 1 or cycle.lap or cycle.position == BATCHES_SEARCHED:
            break
        _, y = unpack(next(cycle))
    if len(classes) == 1:
        warnings.warn(
            f"The validation batches that were read hold only one class, {min(classes)}. Unless "
            "your loss always has that label, give val_batches every class, shuffled.",
            RuntimeWarning,
            stacklevel=3,
        )
    return first


def refuse_trained_curvatures(curvatures: ModelCurvatures, optimizer: Optimizer) -> None:
    trained = {id(weight) for weight in weights_of(optimizer) if weight.requires_grad}
    if both := [holder.name for holder in curvatures.holders if id(holder.tensor) in trained]:
        raise ValueError(
            f"The optimiser also trains the curvature of {', '.join(both)}. Call "
            "requires_grad_(False) on it, or name only the other curvatures in curvatures=[...]."
        )


def check_use(curvatures: ModelCurvatures, used: Iterable[int]) -> None:
    """Warn if the loss ignores some of the curvatures, and raise ValueError if it ignores all.

    `used` holds the `id()` of each tensor that the loss uses.
    """
    groups, used = curvatures.groups, set(used)
    unused = [group[0].name for group in groups if used.isdisjoint(id(h.tensor) for h in group)]
    message = (
        f"The validation loss does not depend on the curvature of {', '.join(unused)}. The model "
        "never calls that layer, or it reads c as a plain number. In curvatures=[...], name a "
        "manifold itself, and not the value that its .c computes."
    )
    if len(unused) == len(groups):
        raise ValueError(message)
    if unused:
        warnings.warn(message, RuntimeWarning, stacklevel=3)


class Tally:
    """Counts how the learner's updates ended. The counts stay on the device until `read`."""

    def __init__(self, device: torch.device) -> None:
        self._events = torch.zeros(len(_EVENTS), dtype=torch.long, device=device)
        self._faults = torch.zeros(len(_FAULTS), dtype=torch.bool, device=device)
        self._failures_in_a_row = torch.zeros((), dtype=torch.long, device=device)

    def note_validation(self, loss: Tensor, radius: Tensor) -> None:
        self._faults[0].logical_or_(~(loss.isfinite().all() & radius.isfinite().all()))
        self._faults[1].logical_or_(~radius.all())

    def note_update(self, status: Tensor, guarded: Tensor, usable: Tensor) -> None:
        self._events[:-1].add_(status == torch.arange(len(STATUSES), device=status.device))
        self._events[-1].add_(guarded & usable)
        self._failures_in_a_row.add_(1).mul_(~usable)
        self._faults[2].logical_or_(self._failures_in_a_row == FAILURES_BEFORE_WARNING)

    def read(self) -> Counter[str]:
        """Return the counts, and warn of any fault since the last reading."""
        values = torch.cat([self._events, self._faults]).tolist()
        counts = +Counter(dict(zip(_EVENTS, values, strict=False)))
        if any(faults := values[len(_EVENTS) :]):
            self._faults.zero_()
            advice = "Raise damping." if counts["diverged"] else "Check that the losses are finite."
            message = _FAULTS[faults.index(1)].format(counts=dict(counts), advice=advice)
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return counts

    def load(self, counts: dict[str, int]) -> None:
        self._events.copy_(torch.tensor([counts.get(event, 0) for event in _EVENTS]))
