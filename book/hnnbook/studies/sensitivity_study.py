"""Tables 11 and 12: SAM's radius, and the steps between updates of c."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hnnbook.studies import classification_study, long_tail_study
from hnnbook.studies.arms import SEEDS, Arm, Task
from hnnbook.studies.controls import LEARNERS
from hnnbook.studies.experiment import Experiment, cpu_runs
from hnnbook.studies.tasks import (
    FROZEN_CIFAR100,
)
from hnnbook.studies.tuned_arms import Variations, tuned_arm, tuned_controls, varied_about

TABLE_11_RADII = tuple(hundredths / 100 for hundredths in range(1, 11))
TABLE_12_PERIODS = (2, 5, 10)
#: For a quick run: the ends of those ten radii, and the one that the paper and hnnlib use.
RADII = (0.01, 0.05, 0.1)


def as_published() -> list[Task]:
    """Those of Table 12, which does not say that its runs were repeated."""
    tasks = classification_study.as_published()
    tasks = [t for t in tasks if t.has(dataset="cifar100") and not t.has(backbone="pyramidnet110")]
    return [replace(task, seeds=SEEDS, stated=task.stated - {"seeds"}) for task in tasks]


def radii(
    tasks: Iterable[Task] = long_tail_study.TASKS, values: Sequence[float] = RADII
) -> list[Arm]:
    kept = [task for task in long_tail_study.glmc_tasks(tasks) if task.settings.get("imbalance")]
    kept = [task for task in kept if not task.has(dataset="cifar10")]

    def vary(arm: Arm) -> list[Arm]:
        return [arm.varied(rho, rho=rho).stating("rho") for rho in values]

    return _varied(kept, "hnn", vary, is_recorded=tuple(values) == TABLE_11_RADII)


def periods(tasks: Sequence[Task] = (FROZEN_CIFAR100,)) -> list[Arm]:
    def vary(arm: Arm) -> list[Arm]:
        arm, options = (
            arm.stating("geometry", "learner_options"),
            arm.settings.get("learner_options", {}),
        )
        return [arm.varied(n, learner_options=options | {"every": n}) for n in TABLE_12_PERIODS]

    return _varied(tasks, "clipped", vary, is_recorded=list(tasks) == [FROZEN_CIFAR100])


def _varied(tasks: Sequence[Task], head: str, vary: Variations, *, is_recorded: bool) -> list[Arm]:
    """Only records can show that a row collapses."""
    learners = [tuned_arm(task, head, method) for task in tasks for method in LEARNERS]
    rows = (varied_about(arm, vary) if is_recorded else vary(arm) for arm in learners)
    return [arm for row in rows for arm in row] + tuned_controls(tasks, head)


TABLE_11 = replace(
    long_tail_study.TABLE_4,
    design=radii,
    options={scale: {"values": TABLE_11_RADII} for scale in ("cpu", "paper")},
)
TABLE_12 = Experiment(periods, [FROZEN_CIFAR100], as_published())


def runs() -> list[dict[str, Any]]:
    return cpu_runs([TABLE_11, TABLE_12])
