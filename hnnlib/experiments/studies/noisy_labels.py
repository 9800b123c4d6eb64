"""Table 7 and Figure 6, on frozen features under CIFAR-100N's human labels.

EMLC and GenKL also learn from the clean validation split, so only their test metrics compare with
those of cross-entropy.
"""

from collections.abc import Iterable
from typing import Any

from hnnlib.experiments.studies.arms import FEATURES, Arm, Task, objective_name, seeded
from hnnlib.experiments.studies.comparison import compared, paper_tasks

_NOISY = FEATURES | {"dataset": "cifar100", "noise": "human"}
#: Chosen with EMLC, since GenKL trains on the validation samples themselves.
_RATES = {"euclidean": 3.0, "clipped": 1.0, "hnn": 0.1}
TASKS = tuple(
    Task(
        f"CIFAR-100N features, {objective_name({'objective': objective})}",
        _NOISY | {"objective": objective, "train_size": 10_000, "epochs": 8, "batch_size": 256},
        rates=_RATES,
    )
    for objective in ("emlc", "genkl")
)
EVERY_IMAGE = Task("All CIFAR-100N features", _NOISY)
#: Cross-entropy's best schedule on held-out images of that task. The others have their defaults.
_TUNED_CE = {"epochs": 6, "batch_size": 256, "lr": 0.3}


def as_published() -> list[Task]:
    return paper_tasks("noisy_labels", objective_name)


def arms(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    return [arm.measuring("sharpness") for arm in compared(tasks)]


def against_cross_entropy(task: Task = EVERY_IMAGE) -> list[Arm]:
    """Whether the two baselines work at all."""
    tuned = {"objective": "ce"} | (_TUNED_CE if task == EVERY_IMAGE else {})
    each: list[dict[str, Any]] = [tuned, {"objective": "emlc"}, {"objective": "genkl"}]
    return [task.arm(objective_name(own), geometry="clipped", method="sgd", **own) for own in each]


def runs() -> list[dict[str, Any]]:
    return seeded(arms() + against_cross_entropy())
