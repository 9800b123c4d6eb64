"""Long-tailed data: Tables 4 to 6, 10 and 11, and Figures 4 and 5."""

from dataclasses import replace
from itertools import product
from typing import Any

from hnnbook.experiments import methods
from hnnbook.experiments.definition import Experiment, Settings, Task
from hnnbook.experiments.methods import (
    CIFAR,
    CLIPPED,
    CONTROLS,
    LEARNER,
    PAPER,
    PLAIN,
    ROWS,
    SAM,
    pick,
)

#: SAM's radius for each baseline, from the paper's Table 2.
RADIUS = {
    "cifar10": {"ce": 0.1, "drw": 0.5, "ldam": 0.8, "gcl": 0.5, "glmc": 0.05},
    "cifar100": {"ce": 0.2, "drw": 0.8, "ldam": 0.8, "gcl": 0.5, "glmc": 0.05},
}
RATIOS = (200, 100, 50)
CELLS = list(product(CIFAR, ("ce", "drw", "ldam", "gcl", "glmc"), RATIOS))
SHOWN = ("imbalance", "objective")


def frozen(dataset: str, objective: str, ratio: int) -> Task:
    """Return a cell of Table 4 on frozen features. Learning rates are tuned at ratio 100."""
    return Task(
        f"{CIFAR[dataset]}-LT features",
        chosen=methods.FROZEN | {"epochs": 6, "batch_size": 256},
        stated={"dataset": dataset, "imbalance": ratio, "objective": objective}
        | {"rho": RADIUS[dataset][objective]},
        shown=SHOWN,
        tuned_on=None if ratio == 100 else frozen(dataset, objective, 100).name,
    )


def full(dataset: str, objective: str, ratio: int) -> Task:
    """Return a cell of Table 4 at the paper's scale. The manual explains each departure."""
    chosen = methods.RECIPE | {"epochs": 200, "val_fraction": 0.05}
    chosen |= {"weight_decay": 2e-4, "warmup": 0.025}
    stated = frozen(dataset, objective, ratio).stated | {"backbone": "resnet32", "lr": 0.1}
    if objective in ("ce", "drw", "ldam"):  # the recipe of Rangwani et al. (2022)
        chosen |= {"batch_size": 128, "milestones": (0.8, 0.8, 0.9, 0.9), "init": "fan_in"}
    else:
        stated |= {"batch_size": 64, "lr_decay": "cosine"}
    if objective == "glmc":  # its own "ResNet-32" is four times wider
        mix = (0.0, 1.0) if dataset == "cifar10" else (0.2, 6.0) if ratio == 50 else (0.0, 4.0)
        del stated["backbone"]
        stated["lr"] = 0.01
        chosen |= {"backbone": "resnet32x4", "weight_decay": 5e-3, "warmup": 0.0}
        chosen["objective_options"] = {"resample": mix[0], "reweight": 1.2, "consistency": mix[1]}
    # The Euclidean rows repeat published numbers, so they train on every image, as those did.
    by_head: dict[str, Settings] = {"euclidean": {"val_fraction": 0}, "hnn": {"c": 1e-3}}
    return Task(f"{CIFAR[dataset]}-LT", chosen, stated, SHOWN, by_head=by_head)


TINY = Task(
    "CIFAR-100-LT from scratch",
    chosen=methods.TINY | {"epochs": 16},
    stated=frozen("cifar100", "ce", 100).stated,
    shown=SHOWN,
)
#: The cell that we train at the paper's scale first, and so with more controls.
MAIN = replace(
    full("cifar100", "drw", 100),
    by_method={"paper": {"learner_options": {"every": 10}}},
    always_measured=("test_loss", "sharpness", "spectrum", "profile"),
    note="At the paper's scale, its method updates c every ten steps here, and not every two. "
    "Its own Table 12 finds almost no difference.",
)
#: The fixed curvatures that SAM is trained at on that task.
MAIN_SWEEP = (0.0, 0.01, 0.1, 1.0, 4.0)
MAIN_CONTROLS: dict[str, Settings] = {
    "SAM+ENNs": SAM | {"geometry": "euclidean"},
    "SAM+flat C-HNNs, unscaled": SAM | CLIPPED | {"c": 0.0},
    "hnnlib's learner": LEARNER | CLIPPED,
}
IMAGENET = Task(
    "ImageNet-LT",
    chosen=methods.IMAGENET_CHOSEN
    | {"weight_decay": 2e-4, "c": 1e-3}
    | {
        "objective_options": {
            "resample": 0.2,
            "reweight": 1.0,
            "consistency": 10.0,
            "projector_dim": 256,
        }
    },
    stated=methods.IMAGENET_STATED
    | {"dataset": "imagenet_lt", "backbone": "imagenet_resnext50", "objective": "glmc", "lr": 0.01},
    shown=SHOWN,
    seeds=1,
    on_other_data={"imbalance": 256},
)


def standing_in(papers_task: str, **fields: Any) -> Task:
    """Return `MAIN` for a figure that the paper draws on another task."""
    note = (
        f"The paper draws this figure for {papers_task}. The ResNet32 here is trained on a long "
        "tail, as in Table 4, and with a far larger radius for SAM. On that task the paper's "
        "method updates c every ten steps."
    )
    return replace(MAIN, note=note, **fields)


def with_gl_mixture(datasets: list[str], ratios: tuple[int, ...], **fields: object) -> Experiment:
    """Return an experiment on GL-Mixture, which all the paper's further analyses use."""
    cells = list(product(datasets, ["glmc"], ratios))
    tasks, paper = ([scale(*cell) for cell in cells] for scale in (frozen, full))
    return Experiment(tasks=tasks, paper={"tasks": paper}, **fields)  # type: ignore[arg-type]


TABLE_4 = Experiment(
    ROWS,
    [TINY, *(frozen(*cell) for cell in CELLS)],
    CONTROLS,
    paper={
        "tasks": [
            replace(MAIN, controls=MAIN_CONTROLS),
            *(task for cell in CELLS if (task := full(*cell)).name != MAIN.name),
        ]
    },
    quick={"tasks": [frozen("cifar100", "drw", 100), frozen("cifar100", "glmc", 200)]},
)
# The "Ours" of these tables repeats Table 4's numbers for the plain head.
GL_MIXTURE = {"GL-Mixture": ROWS["ENNs"], "Ours": PAPER | PLAIN}
SAM_ALONE = {"SAM alone": SAM | PLAIN}
TABLE_5 = with_gl_mixture(list(CIFAR), RATIOS, rows=GL_MIXTURE, controls=SAM_ALONE)
TABLE_6 = Experiment(
    GL_MIXTURE, [frozen("cifar100", "glmc", 200)], SAM_ALONE, paper={"tasks": [IMAGENET]}
)
TABLE_10 = with_gl_mixture(
    list(CIFAR),
    (200,),
    rows={f"c = {c:g}": SAM | PLAIN | {"c": c} for c in (0.0, 1e-4, 5e-4, 1e-3, 5e-3)}
    | {"Ours": PAPER | PLAIN},
    controls=SAM_ALONE,
)
RADII = {f"Radius {n / 100:g}": PAPER | PLAIN | {"rho": n / 100} for n in range(1, 11)}
TABLE_11 = with_gl_mixture(
    ["cifar100"],
    RATIOS,
    rows=RADII,
    controls=SAM_ALONE,
    quick={"rows": {name: RADII[name] for name in ("Radius 0.01", "Radius 0.05", "Radius 0.1")}},
)
#: Figure 5 is drawn from the same runs.
FIGURE_4 = with_gl_mixture(
    ["cifar100"],
    (100, 200),
    rows=pick("ENNs", "HNNs", "Ours+HNNs"),
    controls=pick("SAM+HNNs", "SAM+flat HNNs"),
    diagnostics=("spectrum",),
)
