"""The studies of Guo et al.'s poster: plain SGD at its c = 1."""

from collections.abc import Iterable, Sequence
from typing import Any

from hnnlib.experiments.profiles.guo import GEOMETRIES, OTHER_SET, RADII, TRAINING
from hnnlib.experiments.studies import few_shot
from hnnlib.experiments.studies.arms import (
    SCRATCH_CIFAR10,
    SCRATCH_CIFAR100,
    Arm,
    Task,
    data_name,
    seeded,
)

TASKS = (SCRATCH_CIFAR10, SCRATCH_CIFAR100)
DIMENSIONS = (2, 4, 8, 32)
_WIDEST_CLIPPED = 2.0


def as_published() -> list[Task]:
    return [Task(data_name(name), TRAINING.settings | {"dataset": name}) for name in OTHER_SET]


def heads(tasks: Iterable[Task] = TASKS, geometries: Sequence[str] = GEOMETRIES) -> list[Arm]:
    return [
        task.arm(geometry, geometry=geometry, method="sgd", c=1.0)
        for task in tasks
        for geometry in geometries
    ]


def gradients(task: Task = SCRATCH_CIFAR10) -> list[Arm]:
    """With true gradients, and with the rescaled ones of the poster's argument."""
    arms = [arm.measuring("gradients") for arm in heads([task], ("hnn", "clipped"))]
    return arms + [arm.varied("rescaled", rescale_gradient=True) for arm in arms]


def dimension(task: Task = SCRATCH_CIFAR10, values: Sequence[int] = DIMENSIONS) -> list[Arm]:
    return [arm.varied(dim, dim=dim) for dim in values for arm in heads([task])]


def feature_space(task: Task = SCRATCH_CIFAR10) -> list[Arm]:
    return [arm.measuring("embedding") for arm in dimension(task, [2])]


def clipping_radius(task: Task = SCRATCH_CIFAR10) -> list[Arm]:
    """A radius that is wide enough to reach the boundary needs the plain head's lower rate."""
    plain, clipped = heads([task], ("hnn", "clipped"))
    wide = clipped.changed(**plain.settings | {"geometry": "clipped"})
    return [(wide if r > _WIDEST_CLIPPED else clipped).varied(r, clip=r) for r in RADII]


def attacks(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    return [arm.measuring("attacks") for arm in heads(tasks)]


def out_of_distribution(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    """Each CIFAR set is the other's unknown images. Other data has no such partner."""
    arms = [arm for arm in heads(tasks) if arm.settings["dataset"] in OTHER_SET]
    return [arm.measuring(f"ood:{OTHER_SET[arm.settings['dataset']]}") for arm in arms]


def prototypes(tasks: Iterable[Task] = few_shot.TASKS) -> list[Arm]:
    return [arm.changed(objective="protonet", objective_options={}) for arm in heads(tasks)]


def runs() -> list[dict[str, Any]]:
    """Some parts share runs, which `run_grid` trains once with all their diagnostics."""
    parts = (gradients, dimension, feature_space, clipping_radius, attacks, out_of_distribution)
    return seeded([arm for part in (*parts, prototypes) for arm in part()])
