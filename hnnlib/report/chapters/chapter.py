"""From a chapter's parameters to the runs of its arms."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, groupby
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from hnnlib.datasets.sources import Source
from hnnlib.errors import SettingsError
from hnnlib.experiments.grids import run_grid
from hnnlib.experiments.plan import make_plan
from hnnlib.experiments.studies import classification, long_tail
from hnnlib.experiments.studies.arms import SEEDS, Arm, Task, data_name, seeded
from hnnlib.experiments.validation import Validated
from hnnlib.report.chapters.results import Results
from hnnlib.report.progress import visible_progress

#: A chapter's results, by the name of the section that shows them.
Parts = dict[str, Results]

#: Enough to train every arm for real, and no more.
QUICK = {"epochs": 2, "train_size": 300}
#: Other data may have fewer samples than that, above all once it is cut to a long tail.
_QUICK_ON_OTHER_DATA = {"epochs": 2, "max_epoch_steps": 10}
#: The digits' ten classes leave two each for validation and test.
_QUICK_EPISODES = {"ways": 2, "batch_size": 16, "epoch_episodes": 64, "test_episodes": 20}
#: What a task is about. Its other settings suit the published data alone.
_KEPT_ON_OTHER_DATA = ("objective", "imbalance", "noise", "shots")
#: Stands in for a set of human labels, at about CIFAR-100N's rate of error.
_STAND_IN_NOISE = 0.4
#: What other data needs, to stand in for a set that is noisy or long-tailed by itself.
_INHERENT: dict[str, dict[str, Any]] = {
    "clothing1m": {"noise": _STAND_IN_NOISE},
    "imagenet_lt": {"imbalance": long_tail.IMAGENET_LT_RATIO},
}


class Chapter(Validated):
    """The papermill parameters that every chapter takes."""

    profile: Literal["cpu", "quick", "paper"] = Field(
        "cpu", description="`quick` trains briefly on digits. `paper` needs a GPU."
    )
    dataset: str | None = Field(None, description="A name or a path, in place of the book's data.")
    only: str | None = Field(None, description="Keep the tasks whose names match this pattern.")
    seeds: tuple[NonNegativeInt, ...] = Field(SEEDS, description="Each arm runs with all of these.")
    settings: dict[str, Any] = Field({}, description="Settings for every run, as JSON.")
    recompute: bool = Field(False, description="Train even the runs that are recorded.")
    workers: PositiveInt = Field(1, description="Processes to train on.")
    device: str = Field("auto", description="`auto` is CUDA, else MPS, else the CPU.")
    data_dir: Path | None = Field(None, description="Downloads and cached features.")
    results_dir: Path | None = Field(None, description="Run records. Published ones are only read.")

    @field_validator("seeds", mode="before")
    @classmethod
    def _one_seed(cls, value: Any) -> Any:
        return [value] if isinstance(value, int) else value

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if not seeds or len(set(seeds)) < len(seeds):
            raise ValueError("give one or more seeds, each once.")
        return seeds

    @field_validator("only", mode="before")
    @classmethod
    def _pattern(cls, value: Any) -> Any:
        if type(value) not in (int, str):
            return value
        try:
            return re.compile(str(value)).pattern
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}.") from None

    @property
    def stand_in(self) -> Task | None:
        """The data that replaces the chapter's own, if any does."""
        if self.dataset is None and self.profile != "quick":
            return None
        dataset = self.dataset or "digits"
        return Task(data_name(dataset).replace(", ", " "), {"dataset": dataset})

    @property
    def other_task(self) -> Task | None:
        """What replaces the tasks of a study that the paper lacks, if anything does."""
        if self.profile != "paper":
            return self.stand_in
        return self._moved(classification.main_published_task())

    def tasks(
        self, own: Iterable[Task], as_published: Callable[[], Iterable[Task]] | None = None
    ) -> list[Task]:
        """The book's `own` tasks or the paper's, on the data that the parameters name."""
        chosen = as_published() if self.profile == "paper" and as_published else own
        distinct: dict[str, Task] = {}
        for task in map(self._moved, chosen):
            distinct.setdefault(task.name, task)
        return list(distinct.values())

    def _moved(self, task: Task) -> Task:
        if (data := self.stand_in) is None:
            return task
        settings = _INHERENT.get(task.settings["dataset"], {}) | task.settings
        if self.profile != "paper":
            settings = {k: v for k, v in settings.items() if k in _KEPT_ON_OTHER_DATA}
        if isinstance(settings.get("noise"), str):
            settings = settings | {"noise": _STAND_IN_NOISE}
        return Task(", ".join([data.name, *task.name.split(", ")[1:]]), settings | data.settings)

    def source(self, task: Task) -> Source:
        """What kind of data the task has, as the parameters' `settings` read it."""
        return make_plan(task.settings | self.settings | {"data_dir": self.data_dir}).source

    def results(self, arms: Sequence[Arm]) -> Results:
        """Read the arms' runs, training those that have no record."""
        return self.parts(whole=arms)["whole"]

    def parts(self, **parts: Sequence[Arm]) -> Parts:
        """`results` of several lists of arms. A run that they share is trained only once."""
        if "seed" in self.settings:
            raise SettingsError("settings cannot hold a seed. Use the parameter seeds.")
        kept = {name: [arm for arm in arms if self._keeps(arm)] for name, arms in parts.items()}
        if not any(kept.values()):
            names = "; ".join(dict.fromkeys(arm.task for arms in parts.values() for arm in arms))
            raise SettingsError(f"only={self.only!r} matches no task. They are: {names}.")
        shared = self.model_dump(
            include={"recompute", "workers", "device", "data_dir", "results_dir"}
        )
        every = [arm for arms in kept.values() for arm in self._adjusted(arms)]
        with visible_progress():
            runs = iter(run_grid(seeded(every, self.seeds), **shared))
        return {
            name: Results.of([(arm, next(runs)) for arm in arms for _ in self.seeds])
            for name, arms in kept.items()
        }

    def _keeps(self, arm: Arm) -> bool:
        return bool(re.search(self.only or "", arm.task, re.IGNORECASE))

    def _adjusted(self, arms: Sequence[Arm]) -> list[Arm]:
        """With the profile's and the user's settings, which must leave the arms distinct."""
        adjusted = [self._with_settings(arm) for arm in arms]
        for _, task in groupby(zip(arms, adjusted, strict=True), lambda pair: pair[0].task):
            for (one, new_one), (other, new_other) in combinations(task, 2):
                if new_one.settings == new_other.settings and one.settings != other.settings:
                    varied = [
                        k for k in self.settings if one.settings.get(k) != other.settings.get(k)
                    ]
                    raise SettingsError(
                        f"settings holds {', '.join(varied)}, which this chapter varies: the arms "
                        f"{one.name!r} and {other.name!r} would be the same. Leave it out."
                    )
        return adjusted

    def _with_settings(self, arm: Arm) -> Arm:
        quick = QUICK if self.dataset is None else _QUICK_ON_OTHER_DATA
        episodes = _QUICK_EPISODES if "shots" in arm.settings else {}
        changes: dict[str, Any] = (
            quick | episodes if self.profile == "quick" else {}
        ) | self.settings
        options = {
            name: own | changes[name]
            for name, own in arm.settings.items()
            if isinstance(own, dict) and isinstance(changes.get(name), dict)
        }
        return arm.changed(**changes | options)
