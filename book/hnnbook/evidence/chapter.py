"""From a chapter's parameters to the runs of its arms."""

import re
from collections.abc import Sequence
from itertools import combinations, groupby
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from hnnbook.evidence.results import Results
from hnnbook.progress import visible_progress
from hnnbook.studies.arms import SEEDS, Arm, Task, data_name, seeded
from hnnbook.studies.experiment import Experiment, Scale
from hnnbook.studies.profiles import PROFILES, ScaleProfile
from hnnlib.datasets.sources import Source
from hnnlib.errors import SettingsError
from hnnlib.experiments.executors.grids import run_grid
from hnnlib.experiments.planning.plan import Plan, make_plan
from hnnlib.experiments.planning.validation import Validated

#: A chapter's results, by the name of the section that shows them.
Parts = dict[str, Results]


class Chapter(Validated):
    """The papermill parameters that every chapter takes."""

    profile: Scale = Field(
        "cpu", description="`quick` trains briefly on digits. `paper` needs a GPU."
    )
    dataset: str | None = Field(None, description="A name or a path, in place of the book's data.")
    only: str | None = Field(None, description="A regular expression for the tasks to keep.")
    seeds: tuple[NonNegativeInt, ...] = Field(SEEDS, description="Unless given, each task's own.")
    settings: dict[str, Any] = Field({}, description="Settings for every run, as JSON.")
    recompute: bool = Field(False, description="Train even the runs that are recorded.")
    workers: PositiveInt = Field(1, description="Processes to train on.")
    device: str = Field("auto", description="`auto` is CUDA if it is usable, else the CPU.")
    data_dir: Path | None = Field(None, description="Downloads and cached features.")
    results_dir: Path | None = Field(None, description="Run records. Published ones are only read.")

    @model_validator(mode="before")
    @classmethod
    def _no_seeds(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: v for name, v in values.items() if not (name == "seeds" and v is None)}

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
    def scale(self) -> ScaleProfile:
        return PROFILES[self.profile]

    @property
    def stand_in(self) -> Task | None:
        """The data that replaces the chapter's own, if any does."""
        dataset = self.scale.dataset if self.dataset is None else self.dataset
        return None if dataset is None else Task(data_name(dataset), {"dataset": dataset})

    @property
    def other_task(self) -> Task | None:
        """What replaces the tasks of a study that the paper lacks, if anything does."""
        task, data = self.scale.main_task, self.stand_in
        return self.scale.moved(task, data) if task and data else task or data

    def tasks(self, experiment: Experiment) -> list[Task]:
        """The experiment's tasks at this scale, on the data that the parameters name."""
        own = list(experiment.tasks(self.profile))
        if (data := self.stand_in) is None:
            return own
        if experiment.suits == "no other data":
            return []
        distinct: dict[str, Task] = {}
        for task in own:
            moved = self.scale.moved(task, data)
            if experiment.suits != "images" or self.source(moved).is_images:
                distinct.setdefault(moved.name, moved)
        return list(distinct.values())

    def arms(self, experiment: Experiment) -> list[Arm]:
        return experiment.arms(self.profile, self.tasks(experiment))

    def source(self, task: Task) -> Source:
        """What kind of data the task has, as the parameters' `settings` read it."""
        return self.plan(task.settings).source

    def plan(self, settings: dict[str, Any]) -> Plan:
        return make_plan(settings | self.settings | {"data_dir": self.data_dir})

    def results(self, arms: Sequence[Arm]) -> Results:
        """Read the arms' runs, training those that have no record."""
        return self.parts(whole=arms)["whole"]

    def kept(self, **parts: Experiment | Sequence[Arm]) -> dict[str, list[Arm]]:
        """The arms whose tasks match `only`."""
        asked = {k: self.arms(v) if isinstance(v, Experiment) else v for k, v in parts.items()}
        kept = {name: [arm for arm in arms if self.keeps(arm)] for name, arms in asked.items()}
        if not any(kept.values()):
            names = "; ".join(
                dict.fromkeys(arm.task.name for arms in asked.values() for arm in arms)
            )
            raise SettingsError(f"only={self.only!r} matches no task. They are: {names}.")
        return kept

    def parts(self, **parts: Experiment | Sequence[Arm]) -> Parts:
        """`results` of several experiments or lists of arms. A shared run trains only once."""
        kept = self.kept(**parts)
        runs = [run for arms in kept.values() for run in self.runs(arms)]
        with visible_progress():
            outcomes = iter(run_grid(runs, **self.execution))
        return {
            name: Results.of([(arm, next(outcomes)) for arm in arms for _ in self.seeds_of(arm)])
            for name, arms in kept.items()
        }

    @property
    def execution(self) -> dict[str, Any]:
        """The keywords of `run_grid`."""
        return self.model_dump(
            include={"recompute", "workers", "device", "data_dir", "results_dir"}
        )

    def seeds_of(self, arm: Arm) -> tuple[int, ...]:
        return self.seeds if "seeds" in self.model_fields_set else arm.task.seeds

    def runs(self, arms: Sequence[Arm]) -> list[dict[str, Any]]:
        """The settings of each arm's runs."""
        return [run for arm in self.adjusted(arms) for run in seeded([arm], self.seeds_of(arm))]

    def keeps(self, arm: Arm) -> bool:
        """Whether `only` matches its task."""
        return bool(re.search(self.only or "", arm.task.name, re.IGNORECASE))

    def adjusted(self, arms: Sequence[Arm]) -> list[Arm]:
        """With the profile's and the user's settings, which must leave the arms distinct."""
        if "seed" in self.settings or any("seed" in arm.overrides for arm in arms):
            raise SettingsError("settings cannot hold a seed. Use the parameter seeds.")
        adjusted = [self._with_settings(arm) for arm in arms]
        for _, task in groupby(zip(arms, adjusted, strict=True), lambda pair: pair[0].task.name):
            for (one, new_one), (other, new_other) in combinations(task, 2):
                if new_one.settings == new_other.settings and one.settings != other.settings:
                    given = self.settings | one.overrides | other.overrides
                    varied = [k for k in given if one.settings.get(k) != other.settings.get(k)]
                    raise SettingsError(
                        f"settings holds {', '.join(varied)}, which this chapter varies: the arms "
                        f"{one.title!r} and {other.title!r} would be the same. Leave it out."
                    )
        return adjusted

    def _with_settings(self, arm: Arm) -> Arm:
        scale = self.scale
        own = scale.settings if self.dataset is None else scale.settings_on_other_data
        episodes = scale.episode_settings if "shots" in arm.settings else {}
        for changes in (own | episodes | self.settings, arm.overrides):
            options = {
                name: given | changes[name]
                for name, given in arm.settings.items()
                if isinstance(given, dict) and isinstance(changes.get(name), dict)
            }
            arm = arm.changed(**changes | options)
        return arm
