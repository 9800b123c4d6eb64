"""Named tasks and arms, from which the studies are made."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

SEEDS = (0, 1, 2)
WHOLE_SWEEP = (1e-4, 1e-3, 0.01, 0.1, 0.5, 1.0)
_DATA_NAMES = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "cifar_fs": "CIFAR-FS",
    "fc100": "FC100",
    "imagenet": "ImageNet",
    "imagenet_lt": "ImageNet-LT",
    "clothing1m": "Clothing1M",
    "mini_imagenet": "mini-ImageNet",
    "tiered_imagenet": "tiered-ImageNet",
}


@dataclass(frozen=True)
class Task:
    """Data, backbone, geometry and schedule: all that the arms of one comparison share."""

    #: The data's name and then, each after a comma, whatever else sets the task apart.
    name: str
    settings: dict[str, Any]
    #: The fixed curvatures that the learner is compared with.
    sweep: tuple[float, ...] = WHOLE_SWEEP
    #: Each geometry's learning rate, where the default was not the best on validation data.
    rates: dict[str, float] = field(default_factory=dict)

    def in_geometry(self, geometry: str) -> "Task":
        name = f"{self.name}, {'plain' if geometry == 'hnn' else geometry}"
        return replace(self, name=name, settings=self.settings | {"geometry": geometry})

    def has(self, **settings: Any) -> bool:
        return settings.items() <= self.settings.items()

    def arm(self, name: str, **settings: Any) -> "Arm":
        merged = self.settings | settings
        rate = self.rates.get(merged.get("geometry", "clipped"))
        return Arm(self.name, name, merged if rate is None else {"lr": rate} | merged)


@dataclass(frozen=True)
class Arm:
    task: str
    name: str
    settings: dict[str, Any]

    def changed(self, **settings: Any) -> "Arm":
        return replace(self, settings=self.settings | settings)

    def varied(self, value: object, **settings: Any) -> "Arm":
        """One of several changes, whose `value` tells it from the others."""
        return replace(self.changed(**settings), name=f"{self.name}, {value}")

    def measuring(self, *diagnostics: str) -> "Arm":
        return self.changed(diagnostics=[*self.settings.get("diagnostics", []), *diagnostics])

    def has(self, **settings: Any) -> bool:
        return settings.items() <= self.settings.items()


def seeded(arms: Iterable[Arm], seeds: Sequence[int] = SEEDS) -> list[dict[str, Any]]:
    """Each arm's runs. The seed changes fastest."""
    return [arm.settings | {"seed": seed} for arm in arms for seed in seeds]


def data_name(dataset: str) -> str:
    """As the papers write it. A path gives its last part."""
    return _DATA_NAMES.get(dataset, Path(dataset).name or dataset)


def objective_name(settings: dict[str, Any]) -> str:
    """As the paper writes it."""
    name = settings["objective"]
    return {"glmc": "GL-Mixture", "genkl": "GenKL"}.get(name, name.upper())


FEATURES = {"backbone": "frozen:resnet18.a1_in1k"}
_FROZEN = FEATURES | {"train_size": 10_000}
FROZEN_CIFAR10 = Task("CIFAR-10 features", _FROZEN | {"dataset": "cifar10"})
FROZEN_CIFAR100 = Task("CIFAR-100 features", _FROZEN | {"dataset": "cifar100"})
CONVNET = Task(
    "CIFAR-10 ConvNet",
    {"dataset": "cifar10", "backbone": "convnet", "train_size": 5000, "epochs": 10},
    sweep=(1e-4, 0.01, 1.0),
)
# Without augmentation, these schedules fit the training set. Only then has SAM anything to do.
SCRATCH = {"backbone": "convnet_tiny", "train_size": 5000, "augment": False, "batch_size": 128}
#: The plain head's rate was also the best of those tried at the poster's c = 1.
SCRATCH_RATES = {"euclidean": 0.3, "clipped": 0.3, "hnn": 0.1}
SCRATCH_CIFAR10 = Task(
    "CIFAR-10 from scratch", SCRATCH | {"dataset": "cifar10", "epochs": 12}, rates=SCRATCH_RATES
)
SCRATCH_CIFAR100 = Task(
    "CIFAR-100 from scratch", SCRATCH | {"dataset": "cifar100", "epochs": 18}, rates=SCRATCH_RATES
)
DIGITS = Task("Digits MLP", {"dataset": "digits"})
# The tree's boundaries lie far from the origin, so its shifts must be free to travel.
TREE = Task(
    "Planted tree", {"dataset": "tree", "geometry": "hnn", "shift_scale": 1.0, "epochs": 100}
)
