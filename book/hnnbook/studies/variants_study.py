"""What the paper leaves open, and the economy setting, each against one learned curvature."""

from collections.abc import Iterable
from typing import Any

from hnnbook.studies.arms import Arm, Task, seeded
from hnnbook.studies.tasks import (
    CONVNET,
    FROZEN_CIFAR10,
    FROZEN_CIFAR100,
)

VARIANTS: dict[str, dict[str, Any]] = {
    "One learned c": {},
    "Learned radius": {"learner_options": {"learn_clip": True}},
    "Four balls": {"balls": 4},
    "Scale-invariant SAM": {"adaptive_sam": True},
    "Economy": {"economy": True},
    "Plain SGD at c = 1": {"method": "sgd"},
}
TASKS = tuple(task.in_geometry("clipped") for task in (FROZEN_CIFAR100, FROZEN_CIFAR10))
FROM_SCRATCH = ("One learned c", "Learned radius", "Economy", "Plain SGD at c = 1")


def arms(tasks: Iterable[Task] = TASKS, names: Iterable[str] = tuple(VARIANTS)) -> list[Arm]:
    return [task.arm(name, **VARIANTS[name]) for task in tasks for name in names]


def published_arms() -> list[Arm]:
    return arms() + arms([CONVNET.in_geometry("clipped")], FROM_SCRATCH)


def runs() -> list[dict[str, Any]]:
    return seeded(published_arms())
