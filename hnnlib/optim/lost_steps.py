"""Noticing when SAM's work is lost: steps that it skips, and gradients that it cannot use."""

import warnings

import torch
from torch import Tensor

from hnnlib.optim.second_pass import not_finite, total_norm

#: So many skips within a window give a warning. A scaler skips up to 16 more as it settles.
SKIPS_BEFORE_WARNING, WINDOW, SCALER_HALVINGS = 10, 100, 16
USE_TRAINERS = "Under Lightning or Hugging Face, use hnnlib.trainers with a plain optimiser."


class Skips:
    """The steps whose gradient was not finite. The count stays on the device."""

    def __init__(self, count: int = 0) -> None:
        self.count, self.last = torch.tensor(count), torch.tensor(0)
        self._excused = count

    def load(self, count: int) -> None:
        self.count.fill_(count)
        self._excused = count

    def note(self, norm: Tensor) -> Tensor:
        """Whether a gradient of this norm calls for a skip."""
        skip = not_finite(norm)
        self.count, self.last = self.count.to(skip.device), self.last.to(skip.device)
        self.count.add_(self.last.copy_(skip))
        return skip

    def review(self, step: int, scaled: bool, known: bool) -> None:
        """Warn of many. It reads the count at a window's end, or if this skip is `known` anyway."""
        ends = step % WINDOW == 0
        if not (ends or known) or not _is_readable(self.count):
            return
        (count,) = self.count.view(1).tolist()
        many = count - self._excused >= SKIPS_BEFORE_WARNING + SCALER_HALVINGS * scaled
        if many or ends:
            self._excused = count
        if many:
            warnings.warn(
                "SAM has skipped many steps, because their gradients were not finite. Look for "
                "NaN or inf in the batches and the loss, or lower the learning rate or rho.",
                RuntimeWarning,
                stacklevel=4,
            )


def excuse_gradients(gradients: list[Tensor]) -> None:
    """Mark gradients that the next step may drop, unless they change before it."""
    for gradient in gradients:  # a mark, since a reference would keep it in memory
        vars(gradient)["_seen_by_sam"] = gradient._version


def refuse_stray_gradients(gradients: list[Tensor]) -> None:
    """Raise if a gradient has changed since it was excused, to anything but zero."""
    new = [g for g in gradients if vars(g).get("_seen_by_sam") != g._version]
    if new and _is_readable(new[0]) and total_norm(new) != 0:
        raise RuntimeError(
            "The weights have gradients from outside SAM's closure. SAM cannot take those batches "
            "again, so they would have no effect. To accumulate, go through the batches inside the "
            "closure. To drop these gradients, call optimizer.zero_grad() before step. "
            + USE_TRAINERS
        )


def _is_readable(tensor: Tensor) -> bool:
    return not (tensor.is_meta or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()))
