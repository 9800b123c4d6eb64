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


@dataclass(frozen=True)
class Snapshot:
    """The loop's state at the end of an epoch."""

    #: The stage's index, and how many of its epochs are finished.
    stage: int
    epochs: int
    objective: dict[str, Any]
    optimizer: dict[str, Any]
    learner: dict[str, Any] | None
    history: dict[str, Any]
    #: The global generator, which each epoch reseeds but a stage's `end` may go on using.
    generator: Tensor


class SnapshotKeeper(Protocol):
    """Where the loop leaves its snapshots, and finds the last one again."""

    def restore(self, objective: nn.Module) -> Snapshot | None: ...
    def loading(self) -> AbstractContextManager[None]: ...
    def due(self) -> bool: ...
    def write(self, snapshot: Snapshot) -> None: ...
