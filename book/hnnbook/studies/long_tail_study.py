"""Tables 4 to 6 and 10, and Figures 4 and 5."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import Any

from hnnbook.studies.arms import Arm, Task
from hnnbook.studies.experiment import Experiment, cpu_runs
from hnnbook.studies.recipe import Recipe, chosen, stated
from hnnbook.studies.tasks import (
    FEATURES,
    PAPER_IMAGENET,
    PAPER_SGD,
    SCRATCH,
    SCRATCH_RATES,
)
from hnnbook.studies.tuned_arms import compared_as_tuned, swept

#: Table 2's learning rate, and its radii for CIFAR-10 and CIFAR-100.
_TABLE_2 = {
    "ce": (0.1, {"cifar10": 0.1, "cifar100": 0.2}),
    "drw": (0.1, {"cifar10": 0.5, "cifar100": 0.8}),
    "ldam": (0.1, {"cifar10": 0.8, "cifar100": 0.8}),
    "gcl": (0.1, {"cifar10": 0.5, "cifar100": 0.5}),
    "glmc": (0.01, {"cifar10": 0.05, "cifar100": 0.05}),
}
RATIOS = (200, 100, 50)
#: Section 7.3.1 gives none for long tails. This one is from Table 10's sweep.
_LONG_TAIL_C = 1e-3
TABLE_10_SWEEP = (0.0, 1e-4, 5e-4, 1e-3, 5e-3)

#: Rangwani et al.'s (2022), whose radii Table 2 repeats. It replaces the paper's batch of 64 and
#: its cosine, which leaves next to no rate for the re-weighted epochs. Each step is a hundredfold.
_SADDLE_RECIPE = chosen(
    batch_size=128, lr_decay="step", milestones=(0.8, 0.8, 0.9, 0.9), init="fan_in"
)

_DATA = {"cifar10": "CIFAR-10-LT features", "cifar100": "CIFAR-100-LT features"}
_SCHEDULE = FEATURES | {"epochs": 6, "batch_size": 256}
#: Chosen on validation data, with plain SGD at ratio 100.
_COSINE_RATES = dict.fromkeys(("euclidean", "clipped", "hnn"), 0.3)
_PLAIN_RATES = {
    "cifar10": {"euclidean": 1.0, "clipped": 0.3, "hnn": 0.1},
    "cifar100": {"euclidean": 3.0, "clipped": 1.0, "hnn": 0.1},
}
_GLMC_RATES = {"euclidean": 10.0, "clipped": 3.0, "hnn": 0.3}
IMAGENET_LT_RATIO = 256
OBJECTIVES = ("ce", "drw", "ldam", "gcl", "glmc")


def feature_task(dataset: str, ratio: int, objective: str) -> Task:
    own = {"ldam": _COSINE_RATES, "gcl": _COSINE_RATES, "glmc": _GLMC_RATES}
    rates = own.get(objective, _PLAIN_RATES[dataset])
    return Task(_DATA[dataset], _SCHEDULE | {"dataset": dataset}, rates=rates).showing(
        imbalance=ratio, objective=objective
    )


TASKS = tuple(
    feature_task(dataset, ratio, objective)
    for dataset in _DATA
    for objective in OBJECTIVES
    for ratio in RATIOS
)
#: Enough for every section of the chapter to have runs.
QUICK_TASKS = (feature_task("cifar100", 100, "ce"), feature_task("cifar100", 200, "glmc"))
FROM_SCRATCH = Task(
    "CIFAR-100-LT from scratch",
    SCRATCH | {"dataset": "cifar100", "epochs": 16},
    rates=SCRATCH_RATES,
).showing(imbalance=100, objective="ce")


def radius(dataset: str, objective: str) -> float:
    return _TABLE_2[objective][1][dataset]


def _cifar_lt(dataset: str, objective: str, ratio: int) -> Recipe:
    lr, radii = _TABLE_2[objective]
    recipe = (
        PAPER_SGD
        | stated(dataset=dataset, imbalance=ratio, objective=objective, backbone="resnet32")
        | stated(lr=lr, rho=radii[dataset], lr_decay="cosine", batch_size=64)
        | chosen(epochs=200, weight_decay=2e-4, warmup=0.025, val_fraction=0.05, c=_LONG_TAIL_C)
    )
    if objective != "glmc":
        return recipe if objective == "gcl" else recipe | _SADDLE_RECIPE
    resample, consistency = (
        (0.0, 1.0) if dataset == "cifar10" else (0.2, 6.0) if ratio == 50 else (0.0, 4.0)
    )
    options = {"resample": resample, "reweight": 1.2, "consistency": consistency}
    # The paper's Euclidean figures are those of GLMC's own "ResNet-32", which is four times wider.
    return recipe | chosen(
        backbone="resnet32x4", weight_decay=5e-3, warmup=0.0, objective_options=options
    )


def as_published() -> list[Task]:
    options = {"resample": 0.2, "reweight": 1.0, "consistency": 10.0, "projector_dim": 256}
    imagenet = (
        PAPER_IMAGENET
        | stated(dataset="imagenet_lt", backbone="imagenet_resnext50", objective="glmc", lr=0.01)
        | chosen(weight_decay=2e-4, objective_options=options, c=_LONG_TAIL_C)
    )
    shown = ("imbalance", "objective")
    cifar = [Task.of(_cifar_lt(*cell), *shown) for cell in product(_DATA, OBJECTIVES, RATIOS)]
    return [*cifar, Task.of(imagenet, *shown, imbalance=IMAGENET_LT_RATIO)]


def main_published_cell() -> Task:
    """The one that is trained at full scale."""
    return Task.of(_cifar_lt("cifar100", "drw", 100), "imbalance", "objective")


def glmc_tasks(tasks: Iterable[Task], **settings: Any) -> list[Task]:
    """The paper's further analyses all build on GL-Mixture."""
    return [task for task in tasks if task.has(objective="glmc", **settings)]


def spectra(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    """Figures 4 and 5."""
    kept = [task for n in (100, 200) for task in glmc_tasks(tasks, imbalance=n)]
    arms = compared_as_tuned(task for task in kept if not task.has(dataset="cifar10"))
    return [arm.measuring("spectrum") for arm in arms if not arm.has(geometry="clipped")]


def curvatures(tasks: Iterable[Task] = TASKS) -> list[Arm]:
    """Table 10 names no head, but its "Ours" is Table 4's figure for the plain one."""
    return swept(glmc_tasks(tasks, imbalance=200), "hnn", TABLE_10_SWEEP)


TABLE_4 = Experiment(compared_as_tuned, TASKS, as_published(), QUICK_TASKS)
#: The paper's own tasks are all from scratch, and other data has its default backbone.
ONE_CELL = Experiment(compared_as_tuned, [FROM_SCRATCH], paper=(), suits="no other data")
SPECTRA = replace(TABLE_4, design=spectra)
TABLE_10 = Experiment(curvatures, TASKS, as_published())


def runs() -> list[dict[str, Any]]:
    return cpu_runs([ONE_CELL, TABLE_4, SPECTRA, TABLE_10])
