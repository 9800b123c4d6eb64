"""The walk from Euclidean SGD to a learned curvature, on a small network that is trained whole."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from hnnbook.studies import causes_study, long_tail_study, plain_head_study
from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.classification_study import (
    LARGER_NETWORK,
    RADII,
    SCRATCH_TASKS,
    main_published_task,
)
from hnnbook.studies.experiment import Experiment, each
from hnnbook.studies.tuning import Score, as_recorded


def _with_radius(task: Task) -> Task:
    data, objective = task.settings["dataset"], task.settings.get("objective")
    radius = long_tail_study.radius(data, objective) if objective else RADII[data]
    return replace(task, settings=task.settings | {"rho": radius})


TASKS = tuple(map(_with_radius, SCRATCH_TASKS))
#: Other chapters compare their arms, which are tuned alike. No walk of theirs is drawn.
UNDRAWN = _LARGER, _LONG_TAIL = tuple(
    map(_with_radius, (LARGER_NETWORK, long_tail_study.FROM_SCRATCH))
)
WALK = Experiment(each(causes_study.walk), TASKS, [main_published_task()], TASKS[:1])
PLAIN_WALK = replace(WALK, design=each(plain_head_study.walk))


def chosen(task: Task, usual_rate: Callable[[Arm], float], score: Score) -> list[Arm]:
    """The arms of both heads that the verdicts compare, on any task whose rates are searched."""
    plain, clipped = plain_head_study.walk(task), causes_study.walk(task)
    if task == _LARGER:  # Figure 3 has no plain head
        plain = [arm for arm in plain if arm.name == plain_head_study.LINEAR]
    if task in UNDRAWN:
        plain, clipped = map(causes_study.for_verdicts, (plain, clipped))
    found = (causes_study.tuned(arms, usual_rate, score) for arms in (plain, clipped))
    return [arm for head in found for arm in head.compared]


def runs() -> list[dict[str, Any]]:
    undrawn = [run for task in UNDRAWN for run in as_recorded(partial(chosen, task))]
    return causes_study.runs_of(WALK) + causes_study.runs_of(PLAIN_WALK) + undrawn
