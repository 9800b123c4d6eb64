"""Which classes the test samples are taken for."""

from typing import Any

import torch

from hnnlib.datasets.batches import in_order, joined
from hnnlib.errors import SettingsError
from hnnlib.experiments.diagnostics.diagnostic import Diagnostic, split_subset
from hnnlib.experiments.planning.plan import Plan
from hnnlib.objectives.registry import find_objective


class Confusions(Diagnostic):
    """The confusion matrix's entries other than 0, which never outnumber the samples."""

    @classmethod
    def check(cls, plan: Plan, argument: str) -> None:
        if find_objective(plan.settings.objective).episodic:
            raise SettingsError("'confusions' needs fixed classes, but each episode draws its own.")

    @torch.no_grad()
    def measure(self) -> dict[str, Any]:
        model, test = self.objective.model, self.task.data.test
        batches = in_order(test, self.task.device)
        predicted = joined((model(x).argmax(1) for x, _ in batches), len(test))
        pairs = torch.stack([test.labels.cpu(), predicted.cpu()])
        (true, taken), counts = pairs.unique(dim=1, return_counts=True)
        entries = {"true": true, "predicted": taken, "counts": counts}
        return entries | {"subset": split_subset("test", test)}
