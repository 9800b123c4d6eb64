"""What the paper leaves open, and the economy setting, each against one learned curvature."""

from collections.abc import Iterable
from typing import Any

from hnnlib.experiments.studies.arms import (
    CONVNET,
    FROZEN_CIFAR10,
    FROZEN_CIFAR100,
    Arm,
    Task,
    seeded,
)

VARIANTS: dict[str, dict[str, Any]] = {
    "One learned c": {},
    "Learned radius": {"learner_options": {"learn_clip": True}},
    "Four balls": {"balls": 4},
    "Scale-invariant SAM": {"adaptive_sam": True},
    "Economy": {"economy": True},
    "Plain SGD at c = 1": {"method": "sgd"},
}
TASKS = tuple(task.in_geometry("clipped") for task in (FROZEN_CIFAR100, FROZEN_CIFAR10, CONVNET))


def arms(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    return [task.arm(name, **settings) for task in tasks for name, settings in VARIANTS.items()]


def runs() -> list[dict[str, Any]]:
    return seeded(arms())
