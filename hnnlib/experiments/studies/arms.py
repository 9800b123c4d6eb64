"""Named tasks and arms, from which the studies of the curvature learner are made."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

SEEDS = (0, 1, 2)
WHOLE_SWEEP = (1e-4, 1e-3, 0.01, 0.1, 0.5, 1.0)


@dataclass(frozen=True)
class Task:
    """Data, backbone, geometry and schedule: all that the arms of one comparison share."""

    name: str
    settings: dict[str, Any]
    #: The fixed curvatures that the learner is compared with.
    sweep: tuple[float, ...] = WHOLE_SWEEP

    def in_geometry(self, geometry: str) -> "Task":
        name = f"{self.name}, {'plain' if geometry == 'hnn' else geometry}"
        return replace(self, name=name, settings=self.settings | {"geometry": geometry})

    def arm(self, name: str, **settings: Any) -> "Arm":
        return Arm(self.name, name, self.settings | settings)


@dataclass(frozen=True)
class Arm:
    task: str
    name: str
    settings: dict[str, Any]


def seeded(arms: Iterable[Arm], seeds: Sequence[int] = SEEDS) -> list[dict[str, Any]]:
    """Each arm's runs. The seed changes fastest."""
    return [arm.settings | {"seed": seed} for arm in arms for seed in seeds]


def labelled(
    runs: Iterable[dict[str, Any]], label: Callable[[dict[str, Any]], tuple[str, str]]
) -> list[Arm]:
    """The inverse of `seeded`. `label` gives a run's task and the name of its arm."""
    unseeded = ({name: value for name, value in run.items() if name != "seed"} for run in runs)
    return list({label(run): Arm(*label(run), run) for run in unseeded}.values())


_FROZEN = {"backbone": "frozen:resnet18.a1_in1k", "train_size": 10_000}
FROZEN_CIFAR10 = Task("CIFAR-10 features", _FROZEN | {"dataset": "cifar10"})
FROZEN_CIFAR100 = Task("CIFAR-100 features", _FROZEN | {"dataset": "cifar100"})
CONVNET = Task(
    "CIFAR-10 ConvNet",
    {"dataset": "cifar10", "backbone": "convnet", "train_size": 5000, "epochs": 10},
    sweep=(1e-4, 0.01, 1.0),
)
DIGITS = Task("Digits MLP", {"dataset": "digits"})
# The tree's boundaries lie far from the origin, so its shifts must be free to travel.
TREE = Task(
    "Planted tree", {"dataset": "tree", "geometry": "hnn", "shift_scale": 1.0, "epochs": 100}
)
