"""What the loop has done so far, and all that it needs to go on from there."""

from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor, nn


@dataclass
class History:
    """What training has done so far."""

    steps: int = 0
    #: One entry for each finished epoch, of every stage.
    epochs: list[dict[str, Any]] = field(default_factory=list)
    #: Skipped steps, and the outcomes of the curvature's updates.
    counts: Counter[str] = field(default_factory=Counter)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "epochs": self.epochs, "counts": dict(self.counts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.epochs = state["steps"], state["epochs"]
        self.counts = Counter(state["counts"])


@dataclass
class EpochProgress:
    """What the steps of an unfinished epoch have come to."""

    steps: int = 0
    total_loss: float = 0.0
    skipped_in_a_row: int = 0


@dataclass(frozen=True)
class Snapshot:
    """The loop's state after a step, or at the end of an epoch."""

    #: The stage's index, and how many of its epochs are finished.
    stage: int
    epochs: int
    objective: dict[str, Any]
    optimizer: dict[str, Any]
    learner: dict[str, Any] | None
    history: dict[str, Any]
    #: The global generator, which each epoch reseeds but a stage's `end` may go on using.
    generator: Tensor
    #: The device's own, if it has one.
    device_generator: Tensor | None = None
    #: The fields of `EpochProgress`.
    progress: dict[str, Any] = field(default_factory=dict)
    #: The loss scaler's state, under float16.
    scaler: dict[str, Any] | None = None


class SnapshotKeeper(Protocol):
    """Where the loop leaves its snapshots, and finds the last one again."""

    def restore(self, objective: nn.Module) -> Snapshot | None: ...
    def loading(self) -> AbstractContextManager[None]: ...
    def holding_signals(self) -> AbstractContextManager[None]: ...
    def due(self, within_epoch: bool = False) -> bool: ...
    def write(self, snapshot: Snapshot) -> None: ...
