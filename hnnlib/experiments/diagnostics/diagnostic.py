"""The base class of the diagnostics, and the form of their results."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from hnnlib._utils.model_state import preserved
from hnnlib.datasets.batches import in_order
from hnnlib.datasets.data import Split, tensor_fingerprint
from hnnlib.errors import HnnlibError
from hnnlib.experiments.planning.plan import Plan
from hnnlib.measure.loss_probe import seeded
from hnnlib.nn.head import true_gradients
from hnnlib.objectives.base import Objective, Stage

Work = tuple[Callable[[], object], float]
Batches = list[tuple[Tensor, Tensor]]
#: A batch with at most this many input values always fits in memory, so it is not split.
_SAFE_VALUES = 2**15


class Diagnostic(ABC):
    """One measurement of a run's model.

    It is built before training. The loop calls `after_epoch` after every epoch, and `measure` sees
    the trained model.
    """

    def __init__(self, plan: Plan, objective: Objective, argument: str) -> None:
        self.objective, self.task, self.seed = objective, objective.task, objective.task.seed

    @classmethod
    def check(cls, plan: Plan, argument: str) -> None:
        """Raise SettingsError if the measurement does not suit the run. It loads no data."""
        return

    @classmethod
    def is_stale(cls, result: dict[str, Any], argument: str) -> bool:
        """Return whether data that is not part of the run's id has changed since `result`."""
        return False

    def after_epoch(self, stage: Stage, epoch: int) -> None:
        """Observe the model during training, without changing it."""
        return

    def state_dict(self) -> dict[str, Any]:
        """Return what `after_epoch` has gathered, as plain JSON values for a checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        return

    @abstractmethod
    def measure(self) -> dict[str, Any]:
        """Return the result. It may hold tensors, and its `subset` says which data was used."""

    def piece_of_work(self, epochs: int) -> Work:
        """Return a short task for `dry_run` to time, and how many such tasks the whole takes."""
        return self.measure, 1

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Put the model in evaluation mode within the block, with a gradient for every weight.

        Weights that the last stage froze get one too, and `rescale_gradient` is turned off.
        """
        model = self.objective.model
        frozen = [p for p in model.parameters() if not p.requires_grad]
        try:
            for parameter in frozen:
                parameter.requires_grad_(True)
            with (
                seeded(self.seed, self.task.device),
                preserved(model, training=False),
                true_gradients(model),
            ):
                yield
        finally:
            for parameter in frozen:
                parameter.requires_grad_(False)

    def result(self) -> dict[str, Any]:
        """Measure the model, and return the result as plain JSON values.

        If the measurement fails, the result holds its `error`, so that the trained run is not lost.
        """
        with self.measuring():
            try:
                return plain(self.measure())
            except (HnnlibError, torch.OutOfMemoryError) as error:
                warnings.warn(f"A diagnostic failed: {error}", RuntimeWarning, stacklevel=2)
                return {"error": str(error)}

    def training_batches(self, samples: int) -> Batches:
        batches = self.objective.diagnostic_batches(samples)
        return batches if self.objective.episodic else self._fit_for_gradients(batches)

    def batches_of(self, split: Split) -> Batches:
        return self._fit_for_gradients(list(in_order(split, self.task.device)))

    def _fit_for_gradients(self, batches: Batches) -> Batches:
        """Split batches of images to the training batch size, which is known to fit in memory."""
        if not batches or batches[0][0].ndim < 4:
            return batches
        size = max(self.task.batch_size, _SAFE_VALUES // batches[0][0][0].numel())
        return [part for x, y in batches for part in zip(x.split(size), y.split(size), strict=True)]


def subset(split: str, batches: Batches) -> dict[str, Any]:
    """Describe the data on which a result was measured. Its hash covers inputs and labels."""
    inputs, labels = (torch.cat(part) for part in zip(*batches, strict=True))
    return {"split": split, "samples": len(labels), "hash": tensor_fingerprint(inputs, labels)[:16]}


def split_subset(name: str, split: Split) -> dict[str, Any]:
    """Describe a whole split as `subset` does, but without loading it or hashing its labels."""
    return {"split": name, "samples": len(split), "hash": split.inputs_fingerprint()[:16]}


def plain(value: Any) -> Any:
    """Return `value` as strict JSON values: six significant digits, and None for inf and NaN.

    >>> plain({"losses": torch.tensor([1 / 3, math.inf])})
    {'losses': [0.333333, None]}
    """
    if isinstance(value, Tensor):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
