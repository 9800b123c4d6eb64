"""Data and brief training for chapters that need a live model. No record is read or written."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import ValidationInfo, field_validator

from hnnbook import names
from hnnbook.listing import QUICK_ON_DIGITS, Parameters
from hnnlib.datasets.data import Data
from hnnlib.errors import DivergedError, SettingsError
from hnnlib.experiments.planning.plan import Plan, Sources, make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.loop import train
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.state import History
from hnnlib.experiments.training.trainer import Diverged
from hnnlib.experiments.training.views import load_data
from hnnlib.objectives.base import Objective

#: Larger training sets are cut to this, unless `settings` holds a `train_size`.
MAX_SAMPLES = 4000
SEEDS = (0, 1, 2)
#: These models are tiny and in float64, which not every accelerator has.
DEVICE = torch.device("cpu")
_OBEYED = {"profile": ("cpu", "quick"), "only": (None,), "device": ("auto", "cpu"), "workers": (1,)}


class InMemory(Parameters):
    """The parameters of a chapter that has no tasks, and trains small models on the CPU."""

    @field_validator("profile", "only", "device", "workers")
    @classmethod
    def _has_an_effect(cls, value: object, info: ValidationInfo) -> object:
        if value not in _OBEYED[str(info.field_name)]:
            raise ValueError("this chapter trains a few small models on the CPU. Leave it out.")
        return value


class Workbench:
    """Applies a chapter's `profile`, `dataset`, `settings` and `data_dir` to its own defaults."""

    def __init__(self, chapter: Parameters) -> None:
        self.chapter, self._sources = chapter, Sources()
        self.dataset, self.seeds = chapter.dataset or "digits", chapter.seeds or SEEDS
        self.name = names.data({"dataset": self.dataset})

    def plan(self, defaults: Mapping[str, Any]) -> Plan:
        chapter = self.chapter
        values = {"train_size": MAX_SAMPLES, **defaults, "dataset": self.dataset}
        values |= (QUICK_ON_DIGITS if chapter.profile == "quick" else {}) | chapter.settings
        values |= {"device": DEVICE.type, "precision": "float32", "data_dir": chapter.data_dir}
        plan = make_plan(values, self._sources)
        if "train_size" in chapter.settings or values["train_size"] < plan.source.train_samples:
            return plan
        return make_plan(values | {"train_size": None}, self._sources)

    def data(self, defaults: Mapping[str, Any]) -> Data:
        return load_data(self.plan(defaults), DEVICE)[0]

    def train(self, defaults: Mapping[str, Any]) -> Objective:
        """Train in float64, and return the objective with its model."""
        plan, history = self.plan(defaults), History()
        stepping = make_stepping(plan.settings)
        if plan.settings.objective != "ce":
            raise SettingsError("This chapter is about cross-entropy: leave objective out.")
        with torch.random.fork_rng([]):
            objective = make_objective(plan.settings, load_data(plan, DEVICE)[0], DEVICE).double()
            try:
                train(objective, stepping, history)
            except Diverged as error:
                raise DivergedError(
                    f"Training on {self.name} diverged at step {error.step}: {error.reason}. "
                    'Try a lower rate, as in settings={"lr": 0.003}.'
                ) from None
        return objective
