"""The walk from Euclidean SGD to a learned curvature, on a head that does not clip its features."""

from typing import Any

from hnnbook.studies import causes_study, long_tail_study
from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.causes_study import FLAT_CONTROL, LEARNED, NEVER_MOVED, SCALE, START
from hnnbook.studies.experiment import Experiment, each
from hnnbook.studies.tuning import as_recorded
from hnnlib.experiments.planning.defaults import STARTING_C

BASELINE, LINEAR = "HNN", "Euclidean + SAM"
#: Fixed curvatures besides 0 and the learners' start.
RAISED = (0.1, 1.0)
TASKS = tuple(filter(causes_study.chooses_constants, causes_study.TASKS))


def walk(task: Task) -> list[Arm]:
    """The search adds Eq. 132, once it has chosen its constants."""
    flat, ball = ({"geometry": "hnn", "c": c} for c in (0.0, STARTING_C["hnn"]))
    return [
        task.arm(START, geometry="euclidean", method="sgd"),
        task.arm(SCALE, **flat, method="sgd"),
        task.arm(FLAT_CONTROL, **flat, method="sam"),
        task.arm(NEVER_MOVED, **ball, method="sam"),
        task.arm(LEARNED, **ball, method="learned"),
        task.arm(BASELINE, **ball, method="sgd"),
        task.arm(LINEAR, geometry="euclidean", method="sam"),
        *(task.arm(f"SAM at c = {c:g}", **ball | {"c": c}, method="sam") for c in RAISED),
    ]


WALK = Experiment(each(walk), TASKS, [long_tail_study.main_published_cell()], TASKS[:1])


def runs() -> list[dict[str, Any]]:
    return as_recorded(lambda *search: causes_study.tuned(WALK.arms("cpu"), *search).arms)
