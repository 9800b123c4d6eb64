"""The walk from Euclidean SGD to a learned curvature, on a small network that is trained whole."""

from dataclasses import replace
from typing import Any

from hnnbook.studies import causes_study, plain_head_study
from hnnbook.studies.classification_study import RADII, SCRATCH_TASKS, main_published_task
from hnnbook.studies.experiment import Experiment, each

TASKS = tuple(
    replace(task, settings=task.settings | {"rho": RADII[task.settings["dataset"]]})
    for task in SCRATCH_TASKS
)
WALK = Experiment(each(causes_study.walk), TASKS, [main_published_task()], TASKS[:1])
PLAIN_WALK = replace(WALK, design=each(plain_head_study.walk))


def runs() -> list[dict[str, Any]]:
    return causes_study.runs_of(WALK) + causes_study.runs_of(PLAIN_WALK)
