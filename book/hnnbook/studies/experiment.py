"""An experiment: one design of arms, and the tasks that it takes at each scale."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hnnbook.studies.arms import Arm, Task, seeded
from hnnbook.studies.tuning import UnrecordedTrialError

Scale = Literal["cpu", "quick", "paper"]
#: From tasks, and perhaps options, to their arms.
Design = Callable[..., list[Arm]]


@dataclass(frozen=True)
class Experiment:
    design: Design
    cpu: Sequence[Task]
    paper: Sequence[Task]
    #: Unless they are given, those of `cpu`.
    quick: Sequence[Task] | None = None
    #: Keywords of `design`, at the scales where they differ from its defaults.
    options: Mapping[Scale, dict[str, Any]] = field(default_factory=dict)
    #: What can stand in for its own data.
    suits: Literal["any data", "images", "no other data"] = "any data"

    def tasks(self, scale: Scale) -> Sequence[Task]:
        tasks = getattr(self, scale)
        return self.cpu if tasks is None else tasks

    def arms(self, scale: Scale, tasks: Sequence[Task] | None = None) -> list[Arm]:
        """Those of the scale's own tasks, or of `tasks` in their place."""
        tasks = self.tasks(scale) if tasks is None else tasks
        return self.design(tasks, **self.options.get(scale, {}))


def each(design: Design) -> Design:
    """The design that applies a design of one task to each of several."""
    return lambda tasks, **options: [arm for task in tasks for arm in design(task, **options)]


def cpu_runs(experiments: Iterable[Experiment]) -> list[dict[str, Any]]:
    """Experiments may share runs, which `run_grid` trains once with all their diagnostics."""
    try:
        arms = [arm for experiment in experiments for arm in experiment.arms("cpu")]
    except UnrecordedTrialError as error:  # which arms there are depends on these
        return seeded(error.lacking)
    trials = {repr(trial): trial for arm in arms for trial in arm.trials}
    return seeded([*trials.values(), *arms])
