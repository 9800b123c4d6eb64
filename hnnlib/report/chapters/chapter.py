"""From a chapter's parameters to the runs of its arms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from hnnlib.errors import SettingsError
from hnnlib.experiments.grids import Failure, run_grid
from hnnlib.experiments.records import Run
from hnnlib.experiments.studies.arms import SEEDS, Arm, Task, seeded
from hnnlib.experiments.validation import Validated
from hnnlib.report.frames import to_frame
from hnnlib.report.markup import Html, bullets, folded
from hnnlib.report.progress import visible_progress

#: Enough to train every arm for real, and no more.
QUICK = {"epochs": 2, "train_size": 300}
_OF_PUBLISHED_DATA = ("dataset", "backbone", "train_size")
#: Stands in for a set of human labels, at about CIFAR-100N's rate of error.
_STAND_IN_NOISE = 0.4


@dataclass(frozen=True)
class Results:
    """Runs, and their frame, in which `task` and `variant` name each row's arm."""

    runs: list[Run | Failure]
    frame: pd.DataFrame

    @property
    def tasks(self) -> list[str]:
        return list(self.frame.task.unique())

    def rows(self, task: str, variant: str | None = None) -> pd.DataFrame:
        rows = self.frame[self.frame.task == task]
        return rows if variant is None else rows[rows.variant == variant]

    def completed(self, rows: pd.DataFrame) -> list[Run]:
        chosen = (self.runs[index] for index in rows.index)
        return [run for run in chosen if isinstance(run, Run) and run.status == "completed"]

    def provenance(self) -> Html:
        """What each task trained on, for how long, and where."""
        return folded("What was trained", bullets(map(self._describe, self.tasks)))

    def _describe(self, task: str) -> str:
        rows = self.rows(task)
        runs = self.completed(rows)
        lost = "".join(f" Lost: {why}." for why in rows.problem.dropna().unique())
        if not runs:
            return f"{task}: no run completed.{lost}"

        def listed(values: Iterable[object]) -> str:
            return " or ".join(dict.fromkeys(map(str, values)))

        sizes = runs[0].data["sizes"]
        return (
            f"{task}: backbone {listed(rows.backbone)}, {listed(rows.epochs)} epochs, seeds "
            f"{', '.join(map(str, rows.seed.unique()))}. {sizes['train']:,} training, "
            f"{sizes['val']:,} validation and {sizes['test']:,} test samples. {len(rows)} runs, on "
            f"{listed(run.provenance['hardware'] for run in runs)}.{lost}"
        )


class Chapter(Validated):
    """The papermill parameters that every chapter takes."""

    profile: Literal["cpu", "quick"] = Field("cpu", description="`quick` trains briefly on digits.")
    dataset: str | None = Field(None, description="A name or a path, in place of the book's data.")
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

    @property
    def stand_in(self) -> Task | None:
        """The task that replaces the published ones, if any does."""
        if self.dataset is None and self.profile == "cpu":
            return None
        dataset = self.dataset or "digits"
        return Task(Path(dataset).name or dataset, {"dataset": dataset})

    def moved(self, arms: Iterable[Arm]) -> list[Arm]:
        """Arms of one published task, on the stand-in's data if there is one."""
        if (task := self.stand_in) is None:
            return list(arms)

        def move(arm: Arm) -> Arm:
            kept = {k: v for k, v in arm.settings.items() if k not in _OF_PUBLISHED_DATA}
            if isinstance(kept.get("noise"), str):
                kept["noise"] = _STAND_IN_NOISE
            return task.arm(arm.name, **kept)

        return [move(arm) for arm in arms]

    def results(self, arms: Sequence[Arm], seeds: Sequence[int] | None = None) -> Results:
        """Read the arms' runs, training those that have no record."""
        if "seed" in self.settings:
            raise SettingsError("settings cannot hold a seed. Use the parameter seeds.")
        seeds = self.seeds if seeds is None else seeds
        changes = (QUICK if self.profile == "quick" else {}) | self.settings
        arms = [replace(arm, settings=arm.settings | changes) for arm in arms]
        shared = self.model_dump(
            include={"recompute", "workers", "device", "data_dir", "results_dir"}
        )
        with visible_progress():
            runs = run_grid(seeded(arms, seeds), **shared)
        frame = to_frame(runs).assign(
            task=[arm.task for arm in arms for _ in seeds],
            variant=[arm.name for arm in arms for _ in seeds],
        )
        return Results(runs, frame)
