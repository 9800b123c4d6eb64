"""One learned run, from either end of the range of c, against a whole sweep of fixed values."""

from collections.abc import Iterable
from typing import Any

from hnnbook.studies.arms import Arm, Task, seeded
from hnnbook.studies.tasks import (
    CONVNET,
    DIGITS,
    FROZEN_CIFAR10,
    FROZEN_CIFAR100,
    TREE,
)

STARTS = (1e-4, 1.0)


def in_both_geometries(*tasks: Task) -> list[Task]:
    return [task.in_geometry(geometry) for task in tasks for geometry in ("clipped", "hnn")]


TASKS = (*in_both_geometries(FROZEN_CIFAR100, FROZEN_CIFAR10, CONVNET, DIGITS), TREE)


def arms(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    return [
        arm
        for task in tasks
        for arm in (
            *(task.arm(f"Fixed c = {c:g}", method="sam", c=c) for c in task.sweep),
            *(task.arm(f"Learned from {c:g}", method="learned", c=c) for c in STARTS),
            task.arm("Euclidean + SAM", geometry="euclidean", method="sam"),
        )
    ]


def runs() -> list[dict[str, Any]]:
    return seeded(arms())
