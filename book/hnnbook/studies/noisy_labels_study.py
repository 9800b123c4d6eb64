"""Table 7 and Figure 6. On a CPU they use frozen features, under CIFAR-100N's human labels.

EMLC and GenKL also learn from the clean validation split, so only their test metrics compare with
those of cross-entropy.
"""

from collections.abc import Iterable
from typing import Any

from hnnbook.studies.arms import Arm, Task, objective_name
from hnnbook.studies.experiment import Experiment, cpu_runs, each
from hnnbook.studies.recipe import chosen, stated
from hnnbook.studies.tasks import (
    FEATURES,
    PAPER_SGD,
)
from hnnbook.studies.tuned_arms import compared_as_tuned

#: Stands in for a set of human labels, at about CIFAR-100N's rate of error.
STAND_IN_NOISE = 0.4
_NOISY = FEATURES | {"dataset": "cifar100", "noise": "human"}
#: Chosen with EMLC, since GenKL trains on the validation samples themselves.
_RATES = {"euclidean": 3.0, "clipped": 1.0, "hnn": 0.1}
TASKS = tuple(
    Task(
        "CIFAR-100N features",
        _NOISY | {"train_size": 10_000, "epochs": 8, "batch_size": 256},
        rates=_RATES,
    ).showing(objective=objective)
    for objective in ("emlc", "genkl")
)
EVERY_IMAGE = Task("All CIFAR-100N features", _NOISY)
#: Cross-entropy's best schedule on held-out images of that task. The others have their defaults.
_TUNED_CE = {"epochs": 6, "batch_size": 256, "lr": 0.3}


def as_published() -> list[Task]:
    clothing = (
        PAPER_SGD
        | stated(dataset="clothing1m", backbone="imagenet_resnet50", pretrained=True, epochs=5)
        | chosen(image_size=224, c=0.1, seeds=1)
    )
    options = {"lookahead": 1, "teacher_lr": 1.0, "gate_loss": True, "train_on_clean": True}
    emlc = stated(objective="emlc", lr=0.1, batch_size=512, rho=0.8) | chosen(
        lr_decay="step", milestones=(0.2,), objective_options=options
    )
    # Multiples of the 5 epochs: 30 for each teacher, and 25 to fine-tune.
    options = {"teachers": 5, "teacher_epochs": 6.0, "teacher_lr": 0.01, "finetune_epochs": 5.0}
    genkl = stated(objective="genkl", lr=0.001, batch_size=32, rho=0.02) | chosen(
        optimizer="nesterov", weight_decay=1e-3, lr_decay="constant", objective_options=options
    )
    return [Task.of(clothing | own, "objective", noise=STAND_IN_NOISE) for own in (emlc, genkl)]


def arms(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    return [arm.measuring("sharpness") for arm in compared_as_tuned(tasks)]


def against_cross_entropy(task: Task = EVERY_IMAGE) -> list[Arm]:
    """Whether the two baselines work at all."""
    tuned = {"objective": "ce"} | (_TUNED_CE if task == EVERY_IMAGE else {})
    changes: list[dict[str, Any]] = [tuned, {"objective": "emlc"}, {"objective": "genkl"}]
    return [
        task.arm(objective_name(own), geometry="clipped", method="sgd", **own) for own in changes
    ]


TABLE_7 = Experiment(arms, TASKS, as_published())
BASELINES = Experiment(each(against_cross_entropy), [EVERY_IMAGE], paper=())


def runs() -> list[dict[str, Any]]:
    return cpu_runs([TABLE_7, BASELINES])
