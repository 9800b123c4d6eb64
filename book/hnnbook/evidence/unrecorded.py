"""Data and brief training for chapters that need a live model. No record is read or written."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from pydantic import ValidationInfo, field_validator

from hnnbook.evidence.chapter import Chapter
from hnnlib.datasets.data import Data
from hnnlib.errors import DivergedError, SettingsError
from hnnlib.experiments.planning.plan import Plan, Sources, make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.loop import train
from hnnlib.experiments.training.methods import Stepping
from hnnlib.experiments.training.state import History
from hnnlib.experiments.training.trainer import Diverged
from hnnlib.experiments.training.views import load_data
from hnnlib.objectives.base import Objective

#: Larger training sets are cut to this, unless `settings` holds a `train_size`.
MAX_SAMPLES = 4000
#: These models are tiny and in float64, which not every accelerator has.
DEVICE = torch.device("cpu")
_OBEYED = {"profile": ("cpu", "quick"), "only": (None,), "device": ("auto", "cpu"), "workers": (1,)}


class InMemory(Chapter):
    """The parameters of a chapter that has no tasks, and trains small models on the CPU."""

    @field_validator("profile", "only", "device", "workers")
    @classmethod
    def _has_an_effect(cls, value: object, info: ValidationInfo) -> object:
        if value not in _OBEYED[str(info.field_name)]:
            raise ValueError("this chapter trains a few small models on the CPU. Leave it out.")
        return value


class Workbench:
    """Applies a chapter's `profile`, `dataset`, `settings` and `data_dir` to its own defaults."""

    def __init__(self, chapter: Chapter, dataset: str) -> None:
        if "seed" in chapter.settings:
            raise SettingsError("settings cannot hold a seed. Use the parameter seeds.")
        self.chapter, self._sources = chapter, Sources()
        task = chapter.stand_in
        self.name = dataset if task is None else task.name
        self.dataset = dataset if task is None else task.settings["dataset"]

    def plan(self, defaults: Mapping[str, Any]) -> Plan:
        chapter = self.chapter
        values = {"train_size": MAX_SAMPLES, **defaults, "dataset": self.dataset}
        values |= chapter.scale.settings | chapter.settings
        values |= {"device": DEVICE.type, "precision": "float32", "data_dir": chapter.data_dir}
        plan = make_plan(values, self._sources)
        if "train_size" in chapter.settings or values["train_size"] < plan.source.train_samples:
            return plan
        return make_plan(values | {"train_size": None}, self._sources)

    def data(self, defaults: Mapping[str, Any]) -> Data:
        return load_data(self.plan(defaults), DEVICE)[0]

    def train(
        self, defaults: Mapping[str, Any], watch: Callable[[Objective], None] = lambda _: None
    ) -> tuple[Objective, History]:
        """Train in float64. `watch` sees the model before training and after each epoch."""
        plan, history = self.plan(defaults), History()
        stepping = plan.settings.part(Stepping)
        if plan.settings.objective != "ce":
            raise SettingsError("This chapter is about cross-entropy: leave objective out.")
        with torch.random.fork_rng([]):
            objective = make_objective(plan.settings, load_data(plan, DEVICE)[0], DEVICE).double()
            watch(objective)
            try:
                train(objective, stepping, history, observers=[lambda *_: watch(objective)])
            except Diverged as error:
                raise DivergedError(
                    f"Training on {self.name} diverged at step {error.step}: {error.reason}. "
                    'Try a lower rate, as in settings={"lr": 0.003}.'
                ) from None
        return objective, history
