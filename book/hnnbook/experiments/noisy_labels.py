"""Noisy labels: Table 7 and Figure 6. On a CPU, CIFAR-100N stands in for Clothing1M."""

from dataclasses import replace

from hnnbook.experiments import methods
from hnnbook.experiments.definition import Experiment, Task
from hnnbook.experiments.methods import CONTROLS, pick

#: Other data has this share of its labels corrupted, which is about CIFAR-100N's.
NOISE = {"noise": 0.4}

CIFAR_N = Task(
    "CIFAR-100N features",
    methods.FROZEN
    | {"dataset": "cifar100", "noise": "human", "train_size": 10_000}
    | {"epochs": 8, "batch_size": 256},
    on_other_data=NOISE,
)
EMLC = CIFAR_N.showing(objective="emlc")
#: GenKL trains on the validation samples, so they cannot choose its learning rate.
GENKL = replace(CIFAR_N.showing(objective="genkl"), tuned_on=EMLC.name)

CLOTHING = Task(
    "Clothing1M",
    chosen=methods.RECIPE | {"image_size": 224, "c": 0.1},
    stated={"dataset": "clothing1m", "backbone": "imagenet_resnet50"}
    | {"pretrained": True, "epochs": 5},
    shown=("objective",),
    seeds=1,
    on_other_data=NOISE,
)
EMLC_OPTIONS = {"lookahead": 1, "teacher_lr": 1.0, "gate_loss": True, "train_on_clean": True}
#: Multiples of the 5 epochs: 30 for each teacher, and 25 to fine-tune.
GENKL_OPTIONS = {"teachers": 5, "teacher_epochs": 6.0, "teacher_lr": 0.01, "finetune_epochs": 5.0}
FULL = [
    replace(
        CLOTHING,
        stated=CLOTHING.stated | {"objective": "emlc", "lr": 0.1, "batch_size": 512, "rho": 0.8},
        chosen=CLOTHING.chosen | {"milestones": (0.2,), "objective_options": EMLC_OPTIONS},
    ),
    replace(
        CLOTHING,
        stated=CLOTHING.stated | {"objective": "genkl", "lr": 1e-3, "batch_size": 32, "rho": 0.02},
        chosen=CLOTHING.chosen
        | {"optimizer": "nesterov", "weight_decay": 1e-3, "lr_decay": "constant"}
        | {"objective_options": GENKL_OPTIONS},
    ),
]

TABLE_7 = Experiment(methods.ROWS, [EMLC, GENKL], CONTROLS, paper={"tasks": FULL})
FIGURE_6 = replace(
    TABLE_7,
    rows=pick("HNNs", "C-HNNs", "Ours+HNNs", "Ours+C-HNNs"),
    controls=pick("SAM+HNNs", "SAM+C-HNNs"),
    diagnostics=("sharpness",),
)
