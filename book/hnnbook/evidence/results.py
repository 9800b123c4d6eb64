"""A chapter's runs, and what they were trained on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from html import escape
from typing import Any, Concatenate, ParamSpec

import pandas as pd

from hnnbook.evidence.caveats import TOLERANCE
from hnnbook.evidence.cells import run_of
from hnnbook.evidence.verdicts import NOT_TESTED, Claim, Finding, Level
from hnnbook.report.frames import to_frame
from hnnbook.report.markup import Cell, Html, folded, paragraph
from hnnbook.studies.arms import Arm, Task, data_name
from hnnlib.backbones.registry import frozen_name, leaves_head_alone
from hnnlib.experiments.executors.grids import Failure
from hnnlib.experiments.store.records import Run

_Rest = ParamSpec("_Rest")
#: The settings that make a run's scale.
_SIZE = ("dataset", "backbone", "epochs", "train_size", "max_epoch_steps")


@dataclass(frozen=True)
class Results:
    """Runs, and their frame, in which `task` and `variant` name each row's arm.

    The columns `label` and `title` are what a reader is shown of that arm.
    """

    runs: list[Run | Failure]
    frame: pd.DataFrame
    #: The task that each name in the frame stands for.
    by_name: dict[str, Task] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "label" not in self.frame:
            named = self.frame.assign(label=self.frame.variant, title=self.frame.variant)
            object.__setattr__(self, "frame", named)

    @classmethod
    def of(cls, pairs: Sequence[tuple[Arm, Run | Failure]]) -> "Results":
        runs = [run for _, run in pairs]
        arms = [arm for arm, _ in pairs]
        names = {"task": [arm.task.name for arm in arms], "variant": [arm.name for arm in arms]}
        names |= {"label": [arm.label for arm in arms], "title": [arm.title for arm in arms]}
        frame = to_frame(runs).assign(**names).astype(dict.fromkeys(names, str))
        return cls(runs, frame, {arm.task.name: arm.task for arm in arms})

    def joined(self, other: "Results") -> "Results":
        """With the arms of `other` too."""
        added = other.frame.set_axis(other.frame.index + len(self.runs))
        frame = pd.concat([self.frame, added]) if len(added) else self.frame
        return Results(self.runs + other.runs, frame, self.by_name | other.by_name)

    @property
    def tasks(self) -> list[str]:
        return list(self.frame.task.unique())

    def rows(self, task: str, variant: str | None = None) -> pd.DataFrame:
        rows = self._by_task[task] if task in self._by_task else self.frame.iloc[:0]
        return rows if variant is None else rows[rows.variant == variant]

    @cached_property
    def _by_task(self) -> dict[Any, pd.DataFrame]:
        return dict(iter(self.frame.groupby("task", sort=False)))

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

    def by_scale(self) -> list["Results"]:
        """Those that trained their backbone, and then the others, as far as there are any."""
        return [some for some in map(self.from_scratch, (True, False)) if some.tasks]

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

    @cached_property
    def level(self) -> Level:
        """That of the weakest run. A paper's task with its length changed is not at its scale."""
        rows = self.frame.filter(["task", *_SIZE]).drop_duplicates().to_dict("records")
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
        if remark := next(filter(None, map(self._too_few, self.tasks)), ""):
            findings = tuple(f if f == NOT_TESTED else f.noting(remark) for f in findings)
        return Claim(statement, source, published, scale, findings, level=self.level)

    def undecidable(self) -> dict[str, str]:
        """The tasks that cannot show an arm to be as good as another, and why."""
        found = {t: ". ".join(filter(None, (self._tied(t), self._too_few(t)))) for t in self.tasks}
        return {task: why for task, why in found.items() if why}

    def _tied(self, task: str) -> str:
        rows = self.rows(task)
        means = rows.groupby("variant").accuracy.mean(skipna=False)
        if means.min(skipna=False) >= 100 - TOLERANCE:
            return f"Every arm is at the ceiling, with {means.min():.4g}% or more"
        alike = rows.accuracy.notna().all() and rows.accuracy.nunique() == 1
        return f"Every run scored {rows.accuracy.iloc[0]:.4g}%" if alike else ""

    def _too_few(self, task: str) -> str:
        runs = self.completed(self.rows(task))
        if not runs or 100 / (size := runs[0].data["sizes"]["test"]) <= TOLERANCE:
            return ""
        return f"With {size} test samples, each is worth {100 / size:.1f} points"

    @cached_property
    def scale(self) -> str:
        """The data, backbones and schedules, in a line or two."""
        return " ".join(filter(None, (some._scale() for some in self.by_scale())))

    def _scale(self) -> str:
        if not (runs := self.completed(self.frame)):
            return ""
        frozen = frozen_name(self.frame.backbone.iloc[0])
        network = (
            f"Frozen {frozen} features, which have seen ImageNet, of"
            if frozen
            else f"Backbone {_listed(self.frame.backbone)} on"
        )
        seeds = self.frame.groupby(["task", "variant"]).seed.nunique()
        rounded = not set(self.frame.precision) <= {"float32", "auto"}
        precision = f" in {_listed(self.frame.precision)}" * rounded
        return (
            f"{network} {_listed(map(data_name, self.frame.dataset), ' and ')}: "
            f"{_range(run.data['sizes']['train'] for run in runs)} training samples, "
            f"{_range(self.frame.epochs)} epochs{precision}, "
            f"{_range(seeds)} seed{'s' * int(seeds.max() > 1)}."
        )

    def provenance(self) -> Html:
        """What each task trained on, for how long, and where."""
        items = "".join(f"<li>{self._describe(task)}</li>\n" for task in self.tasks)
        return folded("What was trained", Html(f"<ul>\n{items}</ul>\n"))

    def _describe(self, task: str) -> str:
        """As markup, in which the task and each lost run lead to their records."""
        rows = self.rows(task)
        runs, trained = self.completed(rows), "no run completed."
        if runs:
            train, val, test = (
                _range(run.data["sizes"][split] for run in runs)
                for split in ("train", "val", "test")
            )
            trained = (
                f"backbone {_listed(rows.backbone)}, {_listed(rows.epochs)} epochs, seeds "
                f"{', '.join(map(str, rows.seed.unique()))}. {train} training, "
                f"{val} validation and {test} test samples. {len(rows)} "
                f"runs, on {_listed(run.provenance['hardware'] for run in runs)}."
            )
        lost = "".join(
            f" Lost: {'; '.join(_lost(each) for _, each in same.groupby('variant', sort=False))}: "
            f"{escape(str(why))}."
            for why, same in rows.groupby("problem", sort=False)
        )
        return f"{Cell(task, run_of(rows)).markup()}: {escape(trained)}{lost}"


#: For a published table that stands alone.
NO_RUNS = Results.of([])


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


def _lost(rows: pd.DataFrame) -> str:
    seeds = _listed(rows.seed, " and ")
    return Cell(f"{rows.title.iloc[0]}, seed {seeds}", run_of(rows)).markup()


def _listed(values: Iterable[object], between: str = " or ") -> str:
    return between.join(dict.fromkeys(map(str, values)))


def _range(values: Iterable[int]) -> str:
    ordered = sorted(values)
    return _listed((f"{value:,}" for value in (ordered[0], ordered[-1])), " to ")
