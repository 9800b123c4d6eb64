"""Tables 8 and 9 and Figure 7.

On a CPU, only a projection and the classifier are trained, on frozen features. Those come from
ImageNet, which holds many of the test classes, so the accuracies do not compare with published
ones.
"""

from collections.abc import Iterable
from typing import Any

from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.experiment import Experiment, cpu_runs
from hnnbook.studies.recipe import Recipe, chosen, stated
from hnnbook.studies.tasks import (
    FEATURES,
    PAPER_SGD,
)
from hnnbook.studies.tuned_arms import compared_as_tuned, swept

TABLE_9_SWEEP = (0.0, 1e-4, 1e-3, 0.01, 0.1, 0.5, 1.0)
_SCHEDULE = FEATURES | {"epochs": 2, "epoch_episodes": 150, "test_episodes": 600}
_DATA = {"cifar_fs": "CIFAR-FS features", "fc100": "FC100 features"}
TASKS = tuple(
    Task(name, _SCHEDULE | {"dataset": dataset, "objective": "maml"}).showing(shots=n)
    for dataset, name in _DATA.items()
    for n in (1, 5)
)


def _episodes(dataset: str, shots: int) -> Recipe:
    lr = {"mini_imagenet": 0.1, "tiered_imagenet": 0.05}[dataset]
    return (
        PAPER_SGD
        | stated(dataset=dataset, objective="maml", lr=lr, batch_size=32, rho=0.01)
        | stated(backbone="resnet12", ways=5, shots=shots, seeds=5)  # Table 8, and its note
        | chosen(epochs=60, epoch_episodes=3200, lr_decay="cosine", image_size=84, c=1.0)
        | chosen(queries=15, test_episodes=10_000)
        | chosen(objective_options={"inner_steps": 3, "inner_lr": 0.3})
    )


def as_published() -> list[Task]:
    datasets = ("mini_imagenet", "tiered_imagenet")
    return [Task.of(_episodes(name, shots), "shots") for name in datasets for shots in (1, 5)]


def arms(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    return [arm.measuring("sharpness") for arm in compared_as_tuned(tasks)]


def curvatures(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    """Table 9, which is of one data set."""
    kept = [task for task in tasks if task.settings["dataset"] not in ("fc100", "mini_imagenet")]
    return swept(kept, "clipped", TABLE_9_SWEEP)


TABLE_8 = Experiment(arms, TASKS, as_published())
TABLE_9 = Experiment(curvatures, TASKS, as_published())


def runs() -> list[dict[str, Any]]:
    return cpu_runs([TABLE_8, TABLE_9])
