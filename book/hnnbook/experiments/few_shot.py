"""Few-shot learning: Tables 8 and 9, and Figure 7.

On a CPU, a projection and the classifier are trained on frozen features. Those have seen ImageNet,
which holds many of the test classes, so the accuracies do not compare with published ones.
"""

from dataclasses import replace

from hnnbook.experiments import methods
from hnnbook.experiments.definition import Experiment, Task
from hnnbook.experiments.methods import CLIPPED, CONTROLS, PAPER, ROWS, SAM, pick

FROZEN = [
    Task(
        name,
        methods.FROZEN
        | {"dataset": dataset, "objective": "maml"}
        | {"epochs": 2, "epoch_episodes": 150, "test_episodes": 600},
        tuned_on=None if (dataset, shots) == ("cifar_fs", 1) else "CIFAR-FS features, 1-shot",
    ).showing(shots=shots)
    for dataset, name in {"cifar_fs": "CIFAR-FS features", "fc100": "FC100 features"}.items()
    for shots in (1, 5)
]
FULL = [
    Task(
        name,
        chosen=methods.RECIPE
        | {"epochs": 60, "epoch_episodes": 3200, "lr_decay": "cosine", "image_size": 84, "c": 1.0}
        | {"queries": 15, "test_episodes": 10_000}
        | {"objective_options": {"inner_steps": 3, "inner_lr": 0.3}},
        stated={"dataset": dataset, "objective": "maml", "backbone": "resnet12"}
        | {"lr": lr, "batch_size": 32, "rho": 0.01, "ways": 5, "shots": shots},
        shown=("shots",),
        seeds=5,
    )
    for dataset, name, lr in [
        ("mini_imagenet", "mini-ImageNet", 0.1),
        ("tiered_imagenet", "tiered-ImageNet", 0.05),
    ]
    for shots in (1, 5)
]

TABLE_8 = Experiment(ROWS, FROZEN, CONTROLS, paper={"tasks": FULL})
#: Its own rows hold both controls: c = 1 is SAM alone, and c = 0 is the flat head.
TABLE_9 = Experiment(
    rows={f"c = {c:g}": SAM | CLIPPED | {"c": c} for c in (0.0, 1e-4, 1e-3, 0.01, 0.1, 0.5, 1.0)}
    | {"Ours": PAPER | CLIPPED},
    tasks=FROZEN[:2],
    paper={"tasks": FULL[2:]},
)
FIGURE_7 = replace(
    TABLE_8,
    rows=pick("HNNs", "C-HNNs", "Ours+HNNs", "Ours+C-HNNs"),
    controls=pick("SAM+HNNs", "SAM+C-HNNs"),
    diagnostics=("sharpness",),
    tasks=FROZEN[:2],
    paper={"tasks": FULL[:2]},
)
