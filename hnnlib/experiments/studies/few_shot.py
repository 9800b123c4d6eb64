"""Tables 8 and 9 and Figure 7, on frozen features of CIFAR-FS and FC100.

Only a projection and the classifier are trained. The features come from ImageNet, which holds
many of the test classes, so the accuracies do not compare with published ones.
"""

from collections.abc import Iterable
from typing import Any

from hnnlib.experiments.profiles.fan import TABLE_9_SWEEP
from hnnlib.experiments.studies.arms import FEATURES, Arm, Task, seeded
from hnnlib.experiments.studies.comparison import compared, paper_tasks, swept

_SCHEDULE = FEATURES | {"epochs": 2, "epoch_episodes": 150, "test_episodes": 600}
_DATA = {"cifar_fs": "CIFAR-FS features", "fc100": "FC100 features"}
TASKS = tuple(
    Task(f"{name}, {n}-shot", _SCHEDULE | {"dataset": dataset, "objective": "maml", "shots": n})
    for dataset, name in _DATA.items()
    for n in (1, 5)
)


def as_published() -> list[Task]:
    return paper_tasks("few_shot", lambda settings: f"{settings['shots']}-shot")


def arms(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    return [arm.measuring("sharpness") for arm in compared(tasks)]


def curvatures(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    """Table 9, which is of one data set."""
    chosen = [task for task in tasks if task.settings["dataset"] not in ("fc100", "mini_imagenet")]
    return swept(chosen, "clipped", TABLE_9_SWEEP)


def runs() -> list[dict[str, Any]]:
    return seeded(arms() + curvatures())
