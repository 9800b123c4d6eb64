"""Tables 11 and 12: SAM's radius, and the steps between updates of c."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from hnnbook.studies import classification_study, long_tail_study
from hnnbook.studies.arms import SEEDS, Arm, Task
from hnnbook.studies.controls import LEARNERS
from hnnbook.studies.experiment import Experiment, cpu_runs
from hnnbook.studies.tasks import (
    FROZEN_CIFAR100,
)
from hnnbook.studies.tuned_arms import tuned_arm, tuned_controls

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
    learners = [tuned_arm(task, "hnn", method) for task in kept for method in LEARNERS]
    varied = [arm.varied(rho, rho=rho).stating("rho") for arm in learners for rho in values]
    return varied + tuned_controls(kept, "hnn")


def periods(tasks: Sequence[Task] = (FROZEN_CIFAR100,)) -> list[Arm]:
    def varied(arm: Arm, every: int) -> Arm:
        options = arm.settings.get("learner_options", {}) | {"every": every}
        return arm.varied(every, learner_options=options).stating("geometry", "learner_options")

    cases = product(tasks, TABLE_12_PERIODS, LEARNERS)
    arms = [varied(tuned_arm(task, "clipped", method), every) for task, every, method in cases]
    return arms + tuned_controls(tasks, "clipped")


TABLE_11 = replace(
    long_tail_study.TABLE_4,
    design=radii,
    options={scale: {"values": TABLE_11_RADII} for scale in ("cpu", "paper")},
)
TABLE_12 = Experiment(periods, [FROZEN_CIFAR100], as_published())


def runs() -> list[dict[str, Any]]:
    return cpu_runs([TABLE_11, TABLE_12])
