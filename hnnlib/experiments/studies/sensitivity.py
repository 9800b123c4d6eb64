"""Tables 11 and 12: SAM's radius, and the steps between updates of c."""

from collections.abc import Iterable, Sequence
from typing import Any

from hnnlib.experiments.profiles import fan
from hnnlib.experiments.studies import classification, long_tail
from hnnlib.experiments.studies.arms import FROZEN_CIFAR100, Arm, Task, seeded
from hnnlib.experiments.studies.comparison import LEARNERS, controls, head_arm

#: The ends of the paper's ten radii, and the one that it uses, which is also hnnlib's default.
RADII = (0.01, 0.05, 0.1)


def as_published() -> list[Task]:
    """Those of Table 12."""
    tasks = classification.as_published()
    return [t for t in tasks if t.has(dataset="cifar100") and not t.has(backbone="pyramidnet110")]


def radii(tasks: Iterable[Task] = long_tail.TASKS, values: Sequence[float] = RADII) -> list[Arm]:
    chosen = [task for task in long_tail.glmc_tasks(tasks) if task.settings.get("imbalance")]
    chosen = [task for task in chosen if not task.has(dataset="cifar10")]
    learners = [head_arm(task, "hnn", method) for task in chosen for method in LEARNERS]
    varied = [arm.varied(rho, rho=rho) for arm in learners for rho in values]
    return varied + controls(chosen, "hnn")


def periods(tasks: Sequence[Task] = (FROZEN_CIFAR100,)) -> list[Arm]:
    def arms(task: Task, every: int) -> list[Arm]:
        printed, learned = (head_arm(task, "clipped", method) for method in LEARNERS)
        return [
            printed.varied(every, **fan.printed(every).settings),
            learned.varied(every, learner_options={"every": every}),
        ]

    varied = [arm for task in tasks for every in fan.TABLE_12_PERIODS for arm in arms(task, every)]
    return varied + controls(tasks, "clipped")


def runs() -> list[dict[str, Any]]:
    return seeded(radii() + periods())
