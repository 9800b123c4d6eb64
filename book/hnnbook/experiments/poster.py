"""The panels of Guo et al.'s poster, which names its comparisons but hardly any setting."""

from dataclasses import replace

from hnnbook.experiments import classification, few_shot
from hnnbook.experiments.definition import Experiment, Settings, Task
from hnnbook.experiments.methods import CLIPPED, FLAT, PLAIN, SAM, SGD

#: The poster's formulas have c = 1.
ROWS: dict[str, Settings] = {
    "ENNs": SGD | {"geometry": "euclidean"},
    "HNNs": SGD | PLAIN | {"c": 1.0},
    "C-HNNs": SGD | CLIPPED | {"c": 1.0},
}
#: Could SAM do what clipping does, or clipping do what the ball does?
CONTROLS = {"SAM+HNNs": SAM | PLAIN | {"c": 1.0}, "Flat C-HNNs": SGD | CLIPPED | FLAT}

TINY = classification.TINY
#: Fan et al.'s CIFAR schedule, which they say is Guo et al.'s.
FULL = [
    Task(task.data, task.settings | {"c": 1.0}, shown=task.shown)
    for task in classification.FULL["wrn28_2"]
]
ON_CIFAR_10 = {"tasks": FULL[:1]}


def prototypes(task: Task) -> Task:
    """Return the few-shot task with a ProtoNet, as in the work that the poster builds on."""
    settings = {k: v for k, v in task.settings.items() if k != "objective_options"}
    return Task(task.data, settings, shown=task.shown, seeds=task.seeds).showing(
        objective="protonet"
    )


BENCHMARKS = Experiment(ROWS, TINY, CONTROLS, paper={"tasks": FULL})
FEW_SHOT = Experiment(
    ROWS,
    [prototypes(task) for task in few_shot.FROZEN],
    CONTROLS,
    paper={"tasks": [prototypes(task) for task in few_shot.FULL]},
)
#: The poster's argument is about the rescaled gradient. hnnlib's default is the true one.
GRADIENTS = Experiment(
    rows={
        f"{name}, rescaled": ROWS[name] | {"rescale_gradient": True} for name in ("HNNs", "C-HNNs")
    },
    controls={name: ROWS[name] for name in ("HNNs", "C-HNNs")},
    diagnostics=("gradients",),
    tasks=TINY[:1],
    paper=ON_CIFAR_10,
)
FEATURES = Experiment(
    ROWS, TINY[:1], grid={"dim": (2,)}, diagnostics=("embedding",), paper=ON_CIFAR_10
)
ATTACKS = replace(BENCHMARKS, controls={}, diagnostics=("attacks",))
DETECTION = replace(BENCHMARKS, controls={}, diagnostics=("ood",))
#: The diagnostic "ood" sets each CIFAR against the other, and any other images against noise.
UNKNOWN_IMAGES = {"cifar10": "ood:cifar100", "cifar100": "ood:cifar10"}
DIMENSION = Experiment(
    ROWS,
    TINY[:1],
    grid={"dim": (2, 4, 8, 32)},
    paper=ON_CIFAR_10 | {"grid": {"dim": (2, 4, 8, 16, 64)}},
)
RADIUS = Experiment(
    {f"Radius {r:g}": ROWS["C-HNNs"] | {"clip": r} for r in (0.1, 0.5, 1.0, 2.0, 5.0, 15.0)},
    TINY[:1],
    paper=ON_CIFAR_10,
)
