"""Noticing when SAM's work is lost: steps that it skips, and gradients that it cannot use."""

import warnings

import torch
from torch import Tensor

from hnnlib.optim.second_pass import not_finite, total_norm

#: This many skips within a window of steps give a warning. A GradScaler is allowed 16 more, while
#: it halves its first scale.
SKIPS_BEFORE_WARNING, WINDOW, SCALER_HALVINGS = 10, 100, 16
USE_TRAINERS = "Under Lightning or Hugging Face, use hnnlib.trainers with a plain optimiser."


class Skips:
    """Counts the steps that were skipped for a non-finite gradient, on the device."""

    def __init__(self, count: int = 0) -> None:
        self.count, self.last = torch.tensor(count), torch.tensor(0)
        self._excused = count

    def load(self, count: int) -> None:
        self.count.fill_(count)
        self._excused = count

    def note(self, norm: Tensor) -> Tensor:
        """Return whether a gradient of this norm must be skipped, and count it if so."""
        skip = not_finite(norm)
        self.count, self.last = self.count.to(skip.device), self.last.to(skip.device)
        self.count.add_(self.last.copy_(skip))
        return skip

    def review(self, step: int, scaled: bool, known: bool) -> None:
        """Warn if many steps have been skipped.

        Reading the count waits for the device. So it is read only at the end of a window, or if the
        caller has already waited and the skip is `known`. `scaled` says whether there is a
        GradScaler.
        """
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
    """Mark the gradients as ones that the next step may discard, unless they change first."""
    for gradient in gradients:  # keeping a list of them instead would keep them in memory
        vars(gradient)["_seen_by_sam"] = gradient._version


def refuse_stray_gradients(gradients: list[Tensor]) -> None:
    """Raise RuntimeError for a non-zero gradient that is unmarked, or changed since its mark."""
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
