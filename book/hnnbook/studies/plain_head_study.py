"""The walk from Euclidean SGD to a learned curvature, on a head that does not clip its features."""

from dataclasses import replace
from typing import Any

from hnnbook.studies import causes_study, long_tail_study
from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.causes_study import FLAT_CONTROL, LEARNED, NEVER_MOVED, SCALE, START
from hnnbook.studies.experiment import each
from hnnlib.experiments.planning.defaults import STARTING_C

BASELINE, LINEAR = "HNN", "Euclidean + SAM"
#: Fixed curvatures besides 0 and the learners' start.
RAISED = (0.1, 1.0)
#: Validation's choices under DRW, on CIFAR-100 and on CIFAR-10.
PRINTED_CONSTANTS = {"lr": 0.01, "sharpness_order": 5, "sharpness_radius": 0.05}
CIFAR10_CONSTANTS = PRINTED_CONSTANTS | {"lr": 1e-4}


def walk(task: Task) -> list[Arm]:
    flat, ball = ({"geometry": "hnn", "c": c} for c in (0.0, STARTING_C["hnn"]))
    arms = [
        task.arm(START, geometry="euclidean", method="sgd"),
        task.arm(SCALE, **flat, method="sgd"),
        task.arm(FLAT_CONTROL, **flat, method="sam"),
        task.arm(NEVER_MOVED, **ball, method="sam"),
        task.arm(LEARNED, **ball, method="learned"),
        task.arm(BASELINE, **ball, method="sgd"),
        task.arm(LINEAR, geometry="euclidean", method="sam"),
        *(task.arm(f"SAM at c = {c:g}", **ball | {"c": c}, method="sam") for c in RAISED),
    ]
    return causes_study.with_printed(arms, PRINTED_CONSTANTS, CIFAR10_CONSTANTS)


WALK = replace(causes_study.WALK, design=each(walk), paper=[long_tail_study.main_published_cell()])


def runs() -> list[dict[str, Any]]:
    return causes_study.runs_of(WALK)
