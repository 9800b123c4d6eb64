"""Table 3, and the models of Figures 1 to 3 and 8 to 10."""

from collections.abc import Iterable
from typing import Any

from hnnlib.experiments.studies.arms import (
    FROZEN_CIFAR10,
    FROZEN_CIFAR100,
    SCRATCH_CIFAR10,
    SCRATCH_CIFAR100,
    Arm,
    Task,
    seeded,
)
from hnnlib.experiments.studies.comparison import HEADS, compared, head_arm, paper_tasks

SCRATCH_TASKS = (SCRATCH_CIFAR10, SCRATCH_CIFAR100)
FROZEN_TASKS = (FROZEN_CIFAR10, FROZEN_CIFAR100)
TASKS = (*SCRATCH_TASKS, *FROZEN_TASKS)
#: Those that the paper's text names for Figure 1.
FIGURE_1_SWEEP = (1e-4, 0.01, 0.5, 1.0)


def as_published() -> list[Task]:
    return paper_tasks("classification", lambda settings: settings["backbone"])


def as_published_on_cifar() -> list[Task]:
    return [task for task in as_published() if not task.has(dataset="imagenet")]


def main_published_task() -> Task:
    """The one that the paper's text quotes most, for studies that need a single task."""
    return next(t for t in as_published() if t.has(dataset="cifar100", backbone="resnet18"))


def spectra(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    """Figures 2 and 3 are of the clipped head."""
    return [
        arm.measuring("sharpness", _spectrum(arm))
        for arm in compared(tasks)
        if arm.has(geometry="clipped") or arm.has(geometry="euclidean", method="sam")
    ]


def _spectrum(arm: Arm) -> str:
    return "spectrum_128" if arm.has(backbone="convnet_tiny") else "spectrum"


def power_iteration(tasks: Iterable[Task] = (FROZEN_CIFAR10,)) -> list[Arm]:
    """The paper finds its eigenvalues by power iteration, so one arm has them both ways."""
    arms = (head_arm(task, "clipped", "sgd") for task in tasks)
    return [arm.measuring("spectrum", "spectrum_power") for arm in arms]


def perturbed(task: Task = SCRATCH_CIFAR10) -> list[Arm]:
    """Figure 1: plain SGD at fixed curvatures, beside the arms of the comparison that use SAM."""
    fixed = [head_arm(task, head, "sgd", c) for head in HEADS for c in FIGURE_1_SWEEP]
    others = [arm for arm in compared([task]) if not arm.has(method="sgd")]
    return [arm.measuring("profile") for arm in fixed + others]


def hyperbolicity(tasks: Iterable[Task] = FROZEN_TASKS) -> list[Arm]:
    """δ is of the features under the head, so one head is enough."""
    arms = (head_arm(task, "euclidean", "sgd") for task in tasks)
    return [arm.measuring("hyperbolicity", "hyperbolicity_gaussian") for arm in arms]


def runs() -> list[dict[str, Any]]:
    return seeded(compared(TASKS) + spectra() + power_iteration() + perturbed() + hyperbolicity())
