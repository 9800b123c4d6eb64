"""Tables 4, 5 and 10, and Figures 4 and 5."""

from collections.abc import Iterable
from typing import Any

from hnnlib.experiments.profiles.fan import RATIOS, TABLE_10_SWEEP
from hnnlib.experiments.studies.arms import (
    FEATURES,
    SCRATCH,
    SCRATCH_RATES,
    Arm,
    Task,
    objective_name,
    seeded,
)
from hnnlib.experiments.studies.comparison import compared, paper_tasks, swept

_DATA = {"cifar10": "CIFAR-10-LT features", "cifar100": "CIFAR-100-LT features"}
_SCHEDULE = FEATURES | {"epochs": 6, "batch_size": 256}
#: Chosen on validation data, with plain SGD at ratio 100. A cosine classifier hardly cares.
_COSINE_RATES = dict.fromkeys(("euclidean", "clipped", "hnn"), 0.3)
_PLAIN_RATES = {
    "cifar10": {"euclidean": 1.0, "clipped": 0.3, "hnn": 0.1},
    "cifar100": {"euclidean": 3.0, "clipped": 1.0, "hnn": 0.1},
}
_GLMC_RATES = {"euclidean": 10.0, "clipped": 3.0, "hnn": 0.3}
IMAGENET_LT_RATIO = 256
OBJECTIVES = ("ce", "drw", "ldam", "gcl", "glmc")


def _detail(settings: dict[str, Any]) -> str:
    return f"ratio {settings.get('imbalance', IMAGENET_LT_RATIO):g}, {objective_name(settings)}"


def _task(dataset: str, ratio: int, objective: str) -> Task:
    settings = _SCHEDULE | {"dataset": dataset, "imbalance": ratio, "objective": objective}
    own = {"ldam": _COSINE_RATES, "gcl": _COSINE_RATES, "glmc": _GLMC_RATES}
    rates = own.get(objective, _PLAIN_RATES[dataset])
    return Task(f"{_DATA[dataset]}, {_detail(settings)}", settings, rates=rates)


TASKS = tuple(
    _task(dataset, ratio, objective)
    for dataset in _DATA
    for objective in OBJECTIVES
    for ratio in RATIOS
)
#: Enough for every section of the chapter to have runs.
QUICK_TASKS = (_task("cifar100", 100, "ce"), _task("cifar100", 200, "glmc"))
FROM_SCRATCH = Task(
    "CIFAR-100-LT from scratch, ratio 100, CE",
    SCRATCH | {"dataset": "cifar100", "imbalance": 100, "objective": "ce", "epochs": 16},
    rates=SCRATCH_RATES,
)


def as_published() -> list[Task]:
    return paper_tasks("long_tail", _detail)


def glmc_tasks(tasks: Iterable[Task], **settings: Any) -> list[Task]:
    """The paper's further analyses all build on GL-Mixture."""
    return [task for task in tasks if task.has(objective="glmc", **settings)]


def spectra(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    """Figures 4 and 5."""
    chosen = [task for n in (100, 200) for task in glmc_tasks(tasks, imbalance=n)]
    arms = compared(task for task in chosen if not task.has(dataset="cifar10"))
    return [arm.measuring("spectrum") for arm in arms if not arm.has(geometry="clipped")]


def curvatures(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    """Table 10."""
    return swept(glmc_tasks(tasks, imbalance=200), "hnn", TABLE_10_SWEEP)


def runs() -> list[dict[str, Any]]:
    return seeded(compared([FROM_SCRATCH, *TASKS]) + spectra() + curvatures())
