"""The test loss after each epoch, as in Fan et al.'s Figures 9 and 10."""

from typing import Any

import torch

from hnnlib.datasets.batches import in_order
from hnnlib.experiments.diagnostics.diagnostic import Diagnostic, Work, plain, split_subset
from hnnlib.objectives.base import Stage


class Convergence(Diagnostic):
    """Training never reads it, so it cannot choose an epoch or steer c."""

    losses: tuple[float | None, ...] = ()

    def after_epoch(self, stage: Stage, epoch: int) -> None:
        self.losses += (plain(self.objective.evaluate(stage.model, "test").metrics["nll"]),)

    def state_dict(self) -> dict[str, Any]:
        return {"losses": list(self.losses)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.losses = tuple(state["losses"])

    def piece_of_work(self, epochs: int) -> Work:
        model, test = self.objective.model, self.task.data.test
        x, _ = next(in_order(test, self.task.device))
        return torch.no_grad()(lambda: model.features(x)), epochs * len(test) / len(x)

    def measure(self) -> dict[str, Any]:
        return {"loss": self.losses, "subset": split_subset("test", self.task.data.test)}
