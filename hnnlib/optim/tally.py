"""How the learner's updates have gone. It is kept on the device, and read only when asked."""

import warnings
from collections import Counter

import torch
from torch import Tensor

from hnnlib.optim.solvers import STATUSES

FAILURES_BEFORE_WARNING = 10
_EVENTS = (*STATUSES, "guarded")
#: Causes come before their effect, since only the first that holds is reported.
_FAULTS = (
    "The features of a validation batch are not finite, so c cannot learn from it. Look for NaN "
    "or inf in val_batches, and in the model's weights.",
    "The features that reach the hyperbolic head have norm 0, where c has no effect and cannot be "
    "learned. Look for inputs of zeros, or a layer that is dead or starts at zero.",
    f"{FAILURES_BEFORE_WARNING} curvature updates in a row failed, so c is stuck. The solves so "
    "far: {counts}. {advice}",
)


class Tally:
    def __init__(self) -> None:
        self._events = torch.zeros(len(_EVENTS), dtype=torch.long)
        self._faults = torch.zeros(len(_FAULTS), dtype=torch.bool)
        self._failures_in_a_row = torch.zeros((), dtype=torch.long)

    def note_features(self, radius: Tensor, val_norms: Tensor) -> None:
        vars(self).update({name: tensor.to(radius.device) for name, tensor in vars(self).items()})
        self._faults[0].logical_or_(~val_norms.isfinite().all().to(radius.device))
        self._faults[1].logical_or_(~radius.all())

    def note_update(self, status: Tensor, guarded: Tensor, usable: Tensor) -> None:
        self._events[:-1].add_(status == torch.arange(len(STATUSES), device=status.device))
        self._events[-1].add_(guarded & usable)
        self._failures_in_a_row.add_(1).mul_(~usable)
        self._faults[2].logical_or_(self._failures_in_a_row == FAILURES_BEFORE_WARNING)

    def read(self) -> Counter[str]:
        """The counts, with a warning of any fault since the last reading."""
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
