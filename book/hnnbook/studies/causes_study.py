"""The method's gain, split by cause, and Eq. 132 over the constants that the paper leaves open.

Here every arm has a learning rate of its own, so which runs there are depends on earlier ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from hnnbook.studies import few_shot_study, long_tail_study, noisy_labels_study
from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.classification_study import main_published_task
from hnnbook.studies.controls import printed
from hnnbook.studies.experiment import Experiment, each
from hnnbook.studies.tasks import FROZEN_CIFAR100
from hnnbook.studies.tuning import Score, Search, as_recorded, tune
from hnnlib.nn.head import CLIPPED_SLOPE

_FLAT = {"geometry": "clipped", "c": 0.0}
_CURVED = {"geometry": "clipped", "c": 1.0}
_SCALED = {"logit_scale": round(CLIPPED_SLOPE, 2)}
#: Each arm is named for what it adds to the one before.
STEPS: dict[str, dict[str, Any]] = {
    "Euclidean SGD": {"geometry": "euclidean", "method": "sgd"},
    "Clipping": _FLAT | {"method": "sgd"},
    "The logits' scale": _FLAT | _SCALED | {"method": "sgd"},
    "SAM": _FLAT | _SCALED | {"method": "sam"},
    "A fixed curvature": _CURVED | {"method": "sam"},
    "A learned curvature": _CURVED | {"method": "learned"},
}
START, _, SCALE, FLAT_CONTROL, NEVER_MOVED, LEARNED = STEPS
#: The paper's own baseline, and its method.
BASELINE, PRINTED = "Clipped HNN", "Eq. 132"
#: On long tails Eq. 132 raises c to about 2, and a fixed c there could explain its gain.
RAISED = "SAM at c = 2"
#: What the paper leaves open: η_c, and K with the radius of the scope.
CONSTANTS = [
    {"lr": lr, "sharpness_order": order, "sharpness_radius": radius}
    for lr, (order, radius) in product(
        (1e-4, 1e-3, 0.01, 0.1, 1.0), [(2, 0.05), (5, 0.05), (2, 0.5)]
    )
]
#: Validation's choice on CIFAR-100. Its other tasks take it, as they take our learner's defaults.
PRINTED_CONSTANTS = {"lr": 0.1, "sharpness_order": 2, "sharpness_radius": 0.05}


def _long_tail(dataset: str, objective: str) -> Task:
    task = long_tail_study.feature_task(dataset, 100, objective)
    radius = long_tail_study.radius(dataset, objective)
    return replace(task, settings=task.settings | {"rho": radius})


#: GenKL is left out: it trains on the validation samples, so they cannot choose its rate.
TASKS = (
    FROZEN_CIFAR100,
    *(_long_tail("cifar100", objective) for objective in long_tail_study.OBJECTIVES),
    _long_tail("cifar10", "drw"),
    noisy_labels_study.TASKS[0],
    few_shot_study.TASKS[0],
)


def walk(task: Task) -> list[Arm]:
    """A few-shot or cosine head has a scale of its own, so it has no step for that."""
    steps = STEPS | {BASELINE: _CURVED | {"method": "sgd"}}
    if "shots" in task.settings or task.has_cosine_head:
        del steps[SCALE]
        steps[FLAT_CONTROL] = _FLAT | {"method": "sam"}
    if task.settings.get("imbalance", 1) > 1:
        steps[RAISED] = _CURVED | {"c": 2.0, "method": "sam"}
    arms = {name: task.arm(name, **settings) for name, settings in steps.items()}
    if not chooses_constants(task):
        arms[PRINTED] = with_constants(arms[NEVER_MOVED], PRINTED_CONSTANTS)
    return list(arms.values())


def chooses_constants(task: Task) -> bool:
    """One cell of Table 4 for each data set tries all of `CONSTANTS`."""
    return task.has(objective="drw")


def with_constants(fixed: Arm, constants: dict[str, Any]) -> Arm:
    """Algorithm 1 with Eq. 132, in place of an arm's fixed c."""
    settings = printed(every=2).settings
    settings["learner_options"] |= constants | {"descent": True}
    return replace(fixed, name=PRINTED).changed(**settings)


WALK = Experiment(
    each(walk),
    TASKS,
    [main_published_task(), long_tail_study.main_published_cell()],
    [_long_tail("cifar100", "drw")],
)


@dataclass(frozen=True)
class Tuned:
    searches: list[Search]
    #: The printed algorithm at each of `CONSTANTS`, and at the rate of the fixed c.
    constants: list[Arm]
    #: The outcome of each search.
    arms: list[Arm]


def tuned(arms: Sequence[Arm], usual_rate: Callable[[Arm], float], score: Score) -> Tuned:
    searches = tune([arm.changed(lr=usual_rate(arm)) for arm in arms], score)
    grids, chosen = [], [search.arm for search in searches]
    for fixed in chosen.copy():
        if fixed.name == NEVER_MOVED and chooses_constants(fixed.task):
            choices = [with_constants(fixed, constants) for constants in CONSTANTS]
            grids += (grid := [arm.varied(number) for number, arm in enumerate(choices)])
            scores = list(score(grid))
            searches += tune([best := choices[scores.index(max(scores))]], score)
            # Its constants were chosen at the first rate, and need not suit another.
            retuned = searches[-1].arm
            chosen.append(retuned if score([retuned])[0] > max(scores) else best)
    return Tuned(searches, grids, chosen)


def runs() -> list[dict[str, Any]]:
    return as_recorded(lambda *search: tuned(WALK.arms("cpu"), *search).arms)
