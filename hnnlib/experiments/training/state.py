"""The state of the training loop: what it has done, and what it needs in order to resume."""

from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor, nn


@dataclass
class History:
    """The steps, the results of each epoch, and the counts of events so far."""

    steps: int = 0
    #: One entry for each finished epoch, of every stage.
    epochs: list[dict[str, Any]] = field(default_factory=list)
    #: How many steps were skipped, and how many updates of c had each outcome.
    counts: Counter[str] = field(default_factory=Counter)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "epochs": self.epochs, "counts": dict(self.counts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.epochs = state["steps"], state["epochs"]
        self.counts = Counter(state["counts"])


@dataclass
class EpochProgress:
    """The running totals of an unfinished epoch."""

    steps: int = 0
    total_loss: float = 0.0
    skipped_in_a_row: int = 0


@dataclass(frozen=True)
class Snapshot:
    """Everything that a checkpoint keeps of the loop, after a step or at the end of an epoch."""

    #: The stage's index, and how many of its epochs are finished.
    stage: int
    epochs: int
    objective: dict[str, Any]
    optimizer: dict[str, Any]
    learner: dict[str, Any] | None
    history: dict[str, Any]
    #: The state of torch's CPU generator. Each epoch reseeds it, but a stage's `end` does not.
    generator: Tensor
    #: The state of the GPU's generator, if the run is on one.
    device_generator: Tensor | None = None
    #: The fields of `EpochProgress`.
    progress: dict[str, Any] = field(default_factory=dict)
    #: The loss scaler's state, under float16.
    scaler: dict[str, Any] | None = None


class SnapshotKeeper(Protocol):
    """What the loop needs in order to write and read checkpoints. See `store.checkpoints`."""

    def restore(self, objective: nn.Module) -> Snapshot | None: ...
    def loading(self) -> AbstractContextManager[None]: ...
    def holding_signals(self) -> AbstractContextManager[None]: ...
    def due(self, within_epoch: bool = False) -> bool: ...
    def write(self, snapshot: Snapshot) -> None: ...
