"""What every diagnostic shares: its life in a run, its samples and the form of its result."""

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
#: So few input values fit in memory anyway, and splitting them would only cost time.
_SAFE_VALUES = 2**15


class Diagnostic(ABC):
    """A measurement. It is built before training, and `measure` sees the trained model."""

    def __init__(self, plan: Plan, objective: Objective, argument: str) -> None:
        self.objective, self.task, self.seed = objective, objective.task, objective.task.seed

    @classmethod
    def check(cls, plan: Plan, argument: str) -> None:
        """Raise SettingsError if the measurement does not suit the run. Loads no data."""
        return

    @classmethod
    def is_stale(cls, result: dict[str, Any], argument: str) -> bool:
        """Whether data that is not part of the run's name has changed since `result`."""
        return False

    def after_epoch(self, stage: Stage, epoch: int) -> None:
        """Look at the model during training, leaving it as it was."""
        return

    def state_dict(self) -> dict[str, Any]:
        """What `after_epoch` has gathered, as plain JSON, for a checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        return

    @abstractmethod
    def measure(self) -> dict[str, Any]:
        """The result, which may hold tensors, with its `subset`."""

    def piece_of_work(self, epochs: int) -> Work:
        """Return something short to time, and how many times as long the whole will take."""
        return self.measure, 1

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Evaluation mode, with true gradients for every weight, however it was last trained."""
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
        """Plain JSON. A measurement that fails gives its `error`, so that the run is not lost."""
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
        """Images in batches of the training size, whose graphs are known to fit in memory."""
        if not batches or batches[0][0].ndim < 4:
            return batches
        size = max(self.task.batch_size, _SAFE_VALUES // batches[0][0][0].numel())
        return [part for x, y in batches for part in zip(x.split(size), y.split(size), strict=True)]


def subset(split: str, batches: Batches) -> dict[str, Any]:
    """Names the data that a result was taken on. Equal hashes mean equal inputs and labels."""
    inputs, labels = (torch.cat(part) for part in zip(*batches, strict=True))
    return {"split": split, "samples": len(labels), "hash": tensor_fingerprint(inputs, labels)[:16]}


def split_subset(name: str, split: Split) -> dict[str, Any]:
    """`subset` for a split that is too large to hold as batches."""
    return {"split": name, "samples": len(split), "hash": split.inputs_fingerprint()[:16]}


def plain(value: Any) -> Any:
    """`value` as strict JSON: six significant digits, and None for what is not finite.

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
