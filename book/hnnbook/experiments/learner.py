"""hnnlib's learner: against a sweep of c, part by part, and on a hierarchy in few dimensions."""

from dataclasses import replace

from hnnbook.experiments import classification, long_tail
from hnnbook.experiments.classification import FROZEN, FROZEN_100
from hnnbook.experiments.definition import Experiment, Settings, Task
from hnnbook.experiments.methods import CLIPPED, FLAT, LEARNER, PAPER, SAM, SGD, fixed

CONVNET = Task(
    "CIFAR-10 ConvNet",
    {"dataset": "cifar10", "backbone": "convnet", "train_size": 5000, "epochs": 10},
)
DIGITS = Task("Digits MLP", {"dataset": "digits"})
#: The tree's boundaries lie far from the origin, so its shifts must be free to travel.
TREE = Task(
    "Planted tree", {"dataset": "tree", "geometry": "hnn", "shift_scale": 1.0, "epochs": 100}
)
HEADS = ("clipped", "hnn")

#: The other ways to set c in one run, from the head's usual start.
RIVALS: dict[str, Settings] = {
    "c trained like a weight": {"method": "joint"},
    "c always rises": LEARNER | {"learner_options": {"estimator": "rising"}},
}
#: The methods of a head share its default learning rate, as they would in a user's sweep.
SWEEP = Experiment(
    rows=fixed(1e-4, 0.01, 1.0) | {f"Learned from {c:g}": LEARNER | {"c": c} for c in (1e-4, 1.0)},
    tasks=[
        *(
            replace(task.showing(geometry=head), controls=fixed(1e-3, 0.1, 0.5) | RIVALS)
            for task in (*FROZEN, DIGITS)
            for head in HEADS
        ),
        *(CONVNET.showing(geometry=head) for head in HEADS),
        replace(TREE, controls=fixed(1e-3, 0.1, 0.5) | RIVALS),
    ],
    tuned=False,
    paper={
        "tasks": [
            replace(
                long_tail.MAIN.showing(**CLIPPED),
                rows=fixed(*long_tail.MAIN_SWEEP) | {"Learned from 1": LEARNER},
                controls={"The paper's method": PAPER},
            )
        ]
    },
    quick={"tasks": [DIGITS.showing(geometry=head) for head in HEADS]},
)

CHANGES: dict[str, Settings] = {
    "No calibration": {"calibrate": False},
    "No steady logits": {"steady": False},
    "No guard": {"guard": None},
    "Direct gradient only": {"estimator": "direct"},
    "Sharpness at the paper's weight": {"sharpness_weight": 1.0},
}
#: The validation loss is at its most misleading on a long tail.
LONG_TAIL = Task(
    "CIFAR-10-LT features",
    long_tail.frozen("cifar10", "drw", 100).settings | {"rho": 0.05, "lr": 0.3},
    shown=long_tail.SHOWN,
)
#: A clipped head tends to want a large c and a plain one a small c, so each starts far off.
WRONG_STARTS: list[Settings] = [{"geometry": "clipped", "c": 1e-4}, {"geometry": "hnn", "c": 1.0}]
ABLATION = Experiment(
    rows={"hnnlib's learner": LEARNER}
    | {name: LEARNER | {"learner_options": options} for name, options in CHANGES.items()},
    controls={"c trained like a weight": {"method": "joint"}, "SAM alone": SAM},
    tasks=[
        *(FROZEN[0].showing(**start) for start in WRONG_STARTS),
        LONG_TAIL.showing(geometry="clipped", c=1.0),
        TREE.showing(c=1e-4),
    ],
    tuned=False,
    paper={"tasks": [long_tail.MAIN]},
    quick={"tasks": [DIGITS.showing(**WRONG_STARTS[0])]},
)

ON_FEATURES: dict[str, Settings] = {
    "Four balls": {"balls": 4},
    "Scale-invariant SAM": {"adaptive_sam": True},
}
VARIANTS = Experiment(
    rows={"hnnlib's learner": LEARNER, "Economy": {"economy": True}},
    controls={"C-HNNs": SGD},
    tasks=[*(replace(task, controls=ON_FEATURES) for task in FROZEN), CONVNET],
    tuned=False,
    paper={"tasks": [replace(classification.MAIN, controls=ON_FEATURES)]},
)

HIERARCHIES = Experiment(
    rows={"SAM+C-HNNs": SAM | CLIPPED, "hnnlib's learner": LEARNER | CLIPPED},
    controls={"SAM+flat C-HNNs": SAM | CLIPPED | FLAT},
    diagnostics=("confusions",),
    tasks=[FROZEN_100.showing(dim=dim) for dim in (2, 4, 8, 16)],
    paper={"tasks": [classification.MAIN.showing(dim=dim) for dim in (2, 4, 8, 16)]},
)
