"""A chapter's runs, and what they were trained on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import pandas as pd

from hnnbook.evidence.verdicts import Claim, Finding, Level
from hnnbook.report.frames import to_frame
from hnnbook.report.markup import Html, bullets, folded, paragraph
from hnnbook.studies.arms import Arm, Task, data_name
from hnnlib.backbones.registry import frozen_name, leaves_head_alone
from hnnlib.experiments.executors.grids import Failure
from hnnlib.experiments.store.records import Run

_Rest = ParamSpec("_Rest")
#: The settings that make a run's scale.
_SIZE = ("dataset", "backbone", "epochs", "train_size", "max_epoch_steps")


@dataclass(frozen=True)
class Results:
    """Runs, and their frame, in which `task` and `variant` name each row's arm."""

    runs: list[Run | Failure]
    frame: pd.DataFrame
    #: The task that each name in the frame stands for.
    by_name: dict[str, Task] = field(default_factory=dict)

    @classmethod
    def of(cls, pairs: Sequence[tuple[Arm, Run | Failure]]) -> "Results":
        runs = [run for _, run in pairs]
        arms = [arm for arm, _ in pairs]
        names = {"task": [arm.task.name for arm in arms], "variant": [arm.name for arm in arms]}
        frame = to_frame(runs).assign(**names).astype(dict.fromkeys(names, str))
        return cls(runs, frame, {arm.task.name: arm.task for arm in arms})

    @property
    def tasks(self) -> list[str]:
        return list(self.frame.task.unique())

    def rows(self, task: str, variant: str | None = None) -> pd.DataFrame:
        rows = self.frame[self.frame.task == task]
        return rows if variant is None else rows[rows.variant == variant]

    def where(self, **wanted: object) -> "Results":
        """Those whose columns have the `wanted` values, or pass them if they are functions."""
        frame = self.frame
        for name, value in wanted.items():
            if not frame.empty:
                frame = frame[frame[name].map(value) if callable(value) else frame[name] == value]
        return replace(self, frame=frame)

    def regardless_of(self, setting: str) -> "Results":
        """With one name for the tasks that differ in `setting` alone."""
        tasks = {name: self.by_name[name].hiding(setting) for name in self.tasks}
        frame = self.frame.assign(task=[tasks[name].name for name in self.frame.task])
        return Results(self.runs, frame, {task.name: task for task in tasks.values()})

    def replicated(self) -> "Results":
        """The tasks that ran with every seed. One with fewer cannot be pooled with them."""
        if self.frame.empty:
            return self
        seeds = self.frame.groupby("task").seed.nunique()
        return self.where(task=lambda name: seeds[name] == seeds.max())

    def at_ratio(self, imbalance: int) -> "Results":
        """Those of one long tail, under names that the same tasks have at other ratios too."""
        return self.where(imbalance=imbalance).regardless_of("imbalance")

    def from_scratch(self, wanted: bool = True) -> "Results":
        return self.where(backbone=lambda name: (frozen_name(name) is None) == wanted)

    def nearest_the_paper(self) -> "Results":
        """Those that trained their backbone, as the paper did, or all if none did."""
        trained = self.from_scratch()
        return trained if trained.tasks else self

    def completed(self, rows: pd.DataFrame) -> list[Run]:
        chosen = (self.runs[index] for index in rows.index)
        return [run for run in chosen if isinstance(run, Run) and run.status == "completed"]

    @property
    def departures(self) -> list[str]:
        """Where the objectives that ran differ from their published algorithms."""
        runs = self.completed(self.frame)
        return list(dict.fromkeys(label for run in runs for label in run.details["labels"]))

    @property
    def level(self) -> Level:
        """That of the weakest run. A paper's task with its length changed is not at its scale."""
        rows = self.frame.to_dict("records")
        if not rows or any(leaves_head_alone(row["backbone"]) for row in rows):
            return "features"

        def as_published(row: dict[Any, Any]) -> bool:
            task = self.by_name.get(row["task"])
            if task is None or not task.stated:
                return False
            ran = {name: None if pd.isna(row[name]) else row[name] for name in _SIZE}
            return ran == {name: task.settings.get(name) for name in _SIZE}

        return "paper" if all(map(as_published, rows)) else "network"

    def claim(
        self, statement: str, source: str, published: str, *findings: Finding, of: str = ""
    ) -> Claim:
        """A claim that was tested on these runs. `of` says what was measured, if not accuracy."""
        scale = f"{of} {self.scale}".strip()
        return Claim(statement, source, published, scale, findings, level=self.level)

    @property
    def scale(self) -> str:
        """The data, backbones and schedules, in a line or two."""
        return " ".join(filter(None, (self.from_scratch(kind)._scale() for kind in (True, False))))

    def _scale(self) -> str:
        if not (runs := self.completed(self.frame)):
            return ""
        frozen = frozen_name(self.frame.backbone.iloc[0])
        network = (
            f"Frozen {frozen} features, which have seen ImageNet, of"
            if frozen
            else f"Backbone {_listed(self.frame.backbone)} on"
        )
        seeds = self.frame.groupby("task").seed.nunique()
        return (
            f"{network} {_listed(map(data_name, self.frame.dataset), ' and ')}: "
            f"{_range(run.data['sizes']['train'] for run in runs)} training samples, "
            f"{_range(self.frame.epochs)} epochs, {_range(seeds)} seed{'s' * int(seeds.max() > 1)}."
        )

    def provenance(self) -> Html:
        """What each task trained on, for how long, and where."""
        return folded("What was trained", bullets(map(self._describe, self.tasks)))

    def _describe(self, task: str) -> str:
        rows = self.rows(task)
        runs = self.completed(rows)
        lost = "".join(f" Lost: {why}." for why in rows.problem.dropna().unique())
        if not runs:
            return f"{task}: no run completed.{lost}"
        sizes = runs[0].data["sizes"]
        return (
            f"{task}: backbone {_listed(rows.backbone)}, {_listed(rows.epochs)} epochs, seeds "
            f"{', '.join(map(str, rows.seed.unique()))}. {sizes['train']:,} training, "
            f"{sizes['val']:,} validation and {sizes['test']:,} test samples. {len(rows)} runs, on "
            f"{_listed(run.provenance['hardware'] for run in runs)}.{lost}"
        )


def needs_runs(
    show: Callable[Concatenate[Results, _Rest], Html],
) -> Callable[Concatenate[Results, _Rest], Html]:
    """Make a section say why it is empty, if none of its runs completed."""

    @wraps(show)
    def section(results: Results, /, *args: _Rest.args, **options: _Rest.kwargs) -> Html:
        if results.completed(results.frame):
            return show(results, *args, **options)
        if results.frame.empty:
            return paragraph("These parameters give this section no runs.")
        return paragraph("No run of this section completed.") + results.provenance()

    return section


def _listed(values: Iterable[object], between: str = " or ") -> str:
    return between.join(dict.fromkeys(map(str, values)))


def _range(values: Iterable[int]) -> str:
    ordered = sorted(values)
    return _listed((f"{value:,}" for value in (ordered[0], ordered[-1])), " to ")
