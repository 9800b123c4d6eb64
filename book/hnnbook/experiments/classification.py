"""Balanced classification: Tables 3 and 12 to 14, and Figures 1 to 3 and 8 to 10."""

from dataclasses import replace

from hnnbook.experiments import long_tail, methods
from hnnbook.experiments.definition import Experiment, Task
from hnnbook.experiments.methods import (
    CIFAR,
    CLIPPED,
    CONTROLS,
    PAPER,
    ROWS,
    SAM,
    SGD,
    fixed,
    pick,
)

#: SAM's radius, from the paper's section 7.6.
RADIUS = {"cifar10": 0.01, "cifar100": 0.005}

TINY_10, TINY_100 = TINY = [
    Task(
        f"{CIFAR[dataset]} from scratch",
        chosen=methods.TINY | {"dataset": dataset, "epochs": epochs},
        stated={"rho": RADIUS[dataset]},
    )
    for dataset, epochs in (("cifar10", 12), ("cifar100", 18))
]
#: It has ten times the arithmetic, so it sees fewer images.
LARGER = replace(
    TINY_10,
    data="CIFAR-10, a larger network",
    chosen=TINY_10.chosen
    | {"backbone": "convnet", "train_size": 2000, "epochs": 15, "batch_size": 64},
)
FROZEN_10, FROZEN_100 = FROZEN = [
    Task(f"{name} features", methods.FROZEN | {"dataset": dataset, "train_size": 10_000})
    for dataset, name in CIFAR.items()
]

#: By backbone, on CIFAR-10 and on CIFAR-100. The tables give no c, so it is that of Figure 2.
FULL = {
    backbone: [
        Task(
            name,
            chosen=methods.RECIPE | {"val_fraction": 0.02, "c": 0.01},
            stated={"dataset": dataset, "backbone": backbone, "rho": RADIUS[dataset]}
            | {"lr": 0.1, "lr_decay": "cosine", "batch_size": 128, "epochs": 200},
            shown=("backbone",),
            seeds=5,
        )
        for dataset, name in CIFAR.items()
    ]
    for backbone in ("resnet18", "wrn28_2", "pyramidnet110")
}
FULL_CIFAR = [task for tasks in FULL.values() for task in tasks]
#: The task that the paper's text quotes most.
MAIN = FULL["resnet18"][1]
IMAGENET = Task(
    "ImageNet",
    chosen=methods.IMAGENET_CHOSEN | {"weight_decay": 1e-4, "val_fraction": 0.01, "c": 0.01},
    stated=methods.IMAGENET_STATED
    | {"dataset": "imagenet", "backbone": "imagenet_resnet18", "lr": 0.1},
    shown=("backbone",),
    seeds=1,
)

TABLE_3 = Experiment(ROWS, [*TINY, *FROZEN], CONTROLS, paper={"tasks": [*FULL_CIFAR, IMAGENET]})
TABLE_12 = Experiment(
    rows={f"T = {t}": PAPER | CLIPPED | {"learner_options": {"every": t}} for t in (2, 5, 10)},
    controls=pick("SAM+C-HNNs"),
    tasks=[FROZEN_100],
    paper={"tasks": [replace(FULL[name][1], seeds=3) for name in ("resnet18", "wrn28_2")]},
)


def timed(batches: dict[str, int]) -> Experiment:
    """Return an experiment that measures a few steps and trains nothing. A CPU has `batches`."""
    return Experiment(
        rows=pick("C-HNNs", "Ours+C-HNNs"),
        controls=pick("SAM+C-HNNs"),
        tasks=[
            Task(
                f"{name} in small batches",
                {"dataset": dataset, "train_size": 2000, "batch_size": size},
            ).showing(backbone=backbone)
            for backbone, size in batches.items()
            for dataset, name in CIFAR.items()
        ],
        tuned=False,
        paper={"tasks": FULL_CIFAR},
    )


TABLE_13 = timed({"resnet18": 16, "wrn28_2": 16, "pyramidnet110": 4})
TABLE_14 = timed({"resnet18": 128, "wrn28_2": 128, "pyramidnet110": 16})
# These figures first show the runs that we train at the paper's scale.
_SWEPT = long_tail.standing_in(
    "networks that SGD trains", rows=fixed(*long_tail.MAIN_SWEEP, name="SAM, c") | {"Ours": PAPER}
)
_WITH_SGD = long_tail.standing_in(
    "ResNet18 on balanced CIFAR",
    rows=pick("C-HNNs", "SAM+C-HNNs", "Ours+C-HNNs"),
    controls=pick("SAM+flat C-HNNs"),
)
_WITH_SWEEP = replace(
    _WITH_SGD, controls=_WITH_SGD.controls | fixed(0.0, 0.01, 0.1, 4.0, name="SAM, c")
)
#: The paper names these four curvatures, but neither the network nor the head.
FIGURE_1 = Experiment(
    rows={f"SGD, c = {c:g}": SGD | {"c": c} for c in (1e-4, 0.01, 0.5, 1.0)} | {"Ours": PAPER},
    controls={"SAM alone": SAM},
    grid={"geometry": ("hnn", "clipped")},
    diagnostics=("profile",),
    tasks=[TINY_10],
    paper={"tasks": [_SWEPT, MAIN]},
)
FIGURE_2 = Experiment(
    rows={
        "SGD, c = 0.01": SGD | CLIPPED | {"c": 0.01},
        "SAM, c = 0.01": SAM | CLIPPED | {"c": 0.01},
    }
    | pick("Ours+C-HNNs"),
    controls=pick("SAM+C-HNNs", "SAM+flat C-HNNs"),
    diagnostics=("sharpness", "spectrum_128"),
    tasks=TINY,
    paper={"tasks": [_WITH_SWEEP, *FULL["resnet18"]], "diagnostics": ("sharpness", "spectrum")},
)
FIGURE_3 = replace(FIGURE_2, tasks=[LARGER], paper=FIGURE_2.paper | {"tasks": FULL["wrn28_2"]})
FIGURE_8 = Experiment(
    rows=pick("Ours+C-HNNs"),
    controls=pick("C-HNNs", "SAM+C-HNNs", "SAM+flat C-HNNs"),
    tasks=TINY,
    paper={"tasks": [_WITH_SGD, *FULL["resnet18"]]},
)
FIGURE_9 = Experiment(
    rows=pick("HNNs", "C-HNNs", "Ours+HNNs", "Ours+C-HNNs"),
    controls=pick("SAM+HNNs", "SAM+C-HNNs"),
    diagnostics=("test_loss",),
    tasks=[TINY_10],
    paper={"tasks": [_WITH_SGD, *FULL["resnet18"]]},
)
#: We train only one network at the paper's scale, so this figure takes its other head.
_PLAIN_HEAD = long_tail.standing_in(
    "WideResNet28-2 on balanced CIFAR", rows=pick("HNNs", "Ours+HNNs"), controls=pick("SAM+HNNs")
)
FIGURE_10 = replace(FIGURE_9, tasks=[TINY_100], paper={"tasks": [_PLAIN_HEAD, *FULL["wrn28_2"]]})

#: Gromov's δ is of the features under the head, so one head is enough.
DELTA = Experiment(
    rows=pick("ENNs"),
    diagnostics=tuple(f"hyperbolicity{of}" for of in ("", "_gaussian", "_shuffled", "_radial")),
    tasks=FROZEN,
    tuned=False,
    paper={"tasks": FULL["resnet18"]},
)
#: The paper finds its eigenvalues by power iteration, and we by Lanczos's method.
POWER_ITERATION = Experiment(
    rows=pick("C-HNNs"),
    diagnostics=("spectrum", "spectrum_power"),
    tasks=[FROZEN_10],
    tuned=False,
    paper={"tasks": [MAIN]},
)
