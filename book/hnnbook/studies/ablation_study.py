"""The learner with each part taken away, and the rules that it is meant to replace."""

from collections.abc import Iterable
from typing import Any

from hnnbook.studies.arms import Arm, Task, seeded
from hnnbook.studies.long_tail_study import feature_task
from hnnbook.studies.tasks import CONVNET, FROZEN_CIFAR100, TREE

RULES: dict[str, dict[str, Any]] = {
    "The learner": {},
    "No calibration": {"learner_options": {"calibrate": False}},
    "No steady slope": {"learner_options": {"steady": False}},
    "No guard": {"learner_options": {"guard": None}},
    "No sharpness term": {"learner_options": {"sharpness_weight": 0.0}},
    "Sharpness at the paper's weight": {"learner_options": {"sharpness_weight": 1.0}},
    "Direct gradient only": {"learner_options": {"estimator": "direct"}},
    "No gradient": {"learner_options": {"lr": 0.0}},
    "Joint, on the training loss": {"method": "joint"},
    "As printed": {"method": "paper"},
    "Fixed at the start": {"method": "sam"},
}


def from_wrong_ends(task: Task) -> list[Task]:
    """A clipped head tends to want a large c and a plain one a small c, so each starts far off."""
    starts = {"clipped": 1e-4, "hnn": 1.0}
    return [task.showing(geometry=geometry, c=c) for geometry, c in starts.items()]


#: The validation loss is at its most misleading on a long tail.
_LONG_TAIL = feature_task("cifar10", 100, "drw").showing(geometry="clipped", c=1.0)
TASKS = (*from_wrong_ends(FROZEN_CIFAR100), _LONG_TAIL, TREE.showing(c=1e-4))


def arms(tasks: Iterable[Task] = TASKS, rules: Iterable[str] = tuple(RULES)) -> list[Arm]:
    return [task.arm(rule, **RULES[rule]) for task in tasks for rule in rules]


def published_arms() -> list[Arm]:
    """The guard is meant for features that grow from scratch, so it is tried there too."""
    _, plain = from_wrong_ends(CONVNET)
    return arms() + arms([plain], ["The learner", "No guard", "Fixed at the start"])


def runs() -> list[dict[str, Any]]:
    return seeded(published_arms())
