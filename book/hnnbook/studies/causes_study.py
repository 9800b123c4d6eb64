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
from hnnbook.studies.tasks import FROZEN_CIFAR10, FROZEN_CIFAR100
from hnnbook.studies.tuning import Score, Search, as_recorded, lower_rates, steadied, tune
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
START, CLIPPING, SCALE, FLAT_CONTROL, NEVER_MOVED, LEARNED = STEPS
#: The paper's own baseline, and its method.
BASELINE, PRINTED = "Clipped HNN", "Eq. 132"
#: Eq. 132 raises c to as much as 2 on some long tails, where a fixed c could explain its gain.
RAISED = "SAM at c = 2"
#: What the paper leaves open: η_c, and K with the radius of the scope.
CONSTANTS = [
    {"lr": lr, "sharpness_order": order, "sharpness_radius": radius}
    for lr, (order, radius) in product(
        (1e-4, 1e-3, 0.01, 0.1, 1.0), [(2, 0.05), (5, 0.05), (2, 0.5)]
    )
]
#: Validation's choice on CIFAR-100. Other tasks take it, as they take our learner's defaults.
PRINTED_CONSTANTS = {"lr": 0.1, "sharpness_order": 2, "sharpness_radius": 0.05}
#: Its choice on CIFAR-10, where training collapses with those.
CIFAR10_CONSTANTS = {"lr": 1e-3, "sharpness_order": 5, "sharpness_radius": 0.05}


def _long_tail(dataset: str, objective: str, ratio: int = 100) -> Task:
    task = long_tail_study.feature_task(dataset, ratio, objective)
    radius = long_tail_study.radius(dataset, objective)
    return replace(task, settings=task.settings | {"rho": radius})


_CELLS = list(product(("cifar100", "cifar10"), long_tail_study.OBJECTIVES))
#: GenKL trains on the validation samples, so they cannot choose its rate.
_EMLC, _GENKL = noisy_labels_study.TASKS
_ONE_SHOT, *_OTHER_EPISODES = few_shot_study.TASKS
#: Those whose rates are searched.
TASKS = (FROZEN_CIFAR100, FROZEN_CIFAR10, *(_long_tail(*c) for c in _CELLS), _EMLC, _ONE_SHOT)
#: By the name of such a task, the other tasks of its table that take its rates.
HEIRS = {
    **{_long_tail(*c).name: [_long_tail(*c, ratio) for ratio in (200, 50)] for c in _CELLS},
    _EMLC.name: [_GENKL],
    _ONE_SHOT.name: _OTHER_EPISODES,
}


def walk(task: Task) -> list[Arm]:
    """A few-shot or cosine head has a scale of its own, so it has no step for that."""
    steps = STEPS | {BASELINE: _CURVED | {"method": "sgd"}}
    if "shots" in task.settings or task.has_cosine_head:
        del steps[SCALE]
        steps[FLAT_CONTROL] = _FLAT | {"method": "sam"}
    if task.is_long_tailed:
        steps[RAISED] = _CURVED | {"c": 2.0, "method": "sam"}
    arms = [task.arm(name, **settings) for name, settings in steps.items()]
    return with_printed(arms, PRINTED_CONSTANTS, CIFAR10_CONSTANTS)


def with_printed(arms: list[Arm], usual: dict[str, Any], on_cifar10: dict[str, Any]) -> list[Arm]:
    """One task's arms and Eq. 132, unless the search is to add that with constants of its own."""
    (fixed,) = (arm for arm in arms if arm.name == NEVER_MOVED)
    if chooses_constants(fixed.task):
        return arms
    return [*arms, with_constants(fixed, on_cifar10 if fixed.has(dataset="cifar10") else usual)]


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


def for_verdicts(arms: Sequence[Arm]) -> list[Arm]:
    return [arm for arm in arms if arm.name not in (CLIPPING, SCALE)]


def inherited(arms: Sequence[Arm]) -> list[Arm]:
    """The arms that the verdicts compare, on their tasks' `HEIRS`."""
    compared = for_verdicts(arms)
    return [
        replace(arm, task=heir).changed(**heir.settings)
        for name, heirs in HEIRS.items()
        for heir in heirs
        for arm in compared
        if arm.task.name == name
    ]


def remedies(arm: Arm) -> list[Arm]:
    """One outlier of the series can throw c far out, whatever the weights' rate."""
    if not arm.has(method="paper"):
        return lower_rates(arm)
    options = arm.settings["learner_options"]
    shorter = (options | {"lr": options["lr"] / factor} for factor in (10, 100))
    return [*(arm.changed(learner_options=each) for each in shorter), *lower_rates(arm)]


@dataclass(frozen=True)
class Tuned:
    searches: list[Search]
    #: The printed algorithm at each of `CONSTANTS`, and at the rate of the fixed c.
    constants: list[Arm]
    #: The outcome of each search.
    arms: list[Arm]
    #: Those outcomes on further tasks.
    heirs: list[Arm]

    @property
    def compared(self) -> list[Arm]:
        return for_verdicts(self.arms) + self.heirs


def tuned(
    arms: Sequence[Arm],
    usual_rate: Callable[[Arm], float],
    score: Score,
    keeps: Callable[[Arm], bool] = lambda _: True,
) -> Tuned:
    """`keeps` says which of the heirs' arms are wanted."""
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
    chosen = steadied(chosen, score, remedies)
    heirs = list(filter(keeps, inherited(chosen)))
    return Tuned(searches, grids, chosen, heirs and steadied(heirs, score, remedies))


def runs_of(walk: Experiment) -> list[dict[str, Any]]:
    return as_recorded(lambda *search: tuned(walk.arms("cpu"), *search).arms)


def runs() -> list[dict[str, Any]]:
    return runs_of(WALK)
