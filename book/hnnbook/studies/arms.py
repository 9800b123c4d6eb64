"""Tasks and arms, from which the studies are made."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hnnbook.report import style
from hnnbook.studies.recipe import Recipe, chosen, stated

SEEDS = (0, 1, 2)
#: Pinned, since it is part of a run's name and every machine must find the records.
PRECISION = "float32"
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
#: How a setting that sets a task apart appears in its name.
_LABELS: dict[str, Callable[[dict[str, Any]], str]] = {
    "backbone": lambda settings: settings["backbone"],
    "imbalance": lambda settings: f"ratio {settings['imbalance']:g}",
    "objective": lambda settings: objective_name(settings),
    "dim": lambda settings: f"dimension {settings['dim']}",
    "shots": lambda settings: f"{settings['shots']}-shot",
    "geometry": lambda settings: {"hnn": "plain"}.get(settings["geometry"], settings["geometry"]),
    "c": lambda settings: f"from {settings['c']:g}",
}


@dataclass(frozen=True)
class Task:
    """Data, backbone, geometry and schedule: all that the arms of one comparison share."""

    #: What the book calls its data.
    data: str
    settings: dict[str, Any]
    #: The fixed curvatures that the learner is compared with.
    sweep: tuple[float, ...] = WHOLE_SWEEP
    #: The learning rate of a geometry, where validation did not choose the default.
    rates: dict[str, float] = field(default_factory=dict)
    #: The settings that set it apart from other tasks on its data, and so appear in its name.
    shown: tuple[str, ...] = ()
    seeds: tuple[int, ...] = SEEDS
    #: The settings, and perhaps "seeds", whose values a paper states.
    stated: frozenset[str] = frozenset()
    #: The long tail or the noise that its data has by itself, as settings for any other data.
    inherent: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, recipe: Recipe, *shown: str, **inherent: Any) -> "Task":
        """A task at a paper's scale."""
        return cls(
            data_name(recipe.settings["dataset"]),
            recipe.settings,
            shown=shown,
            seeds=recipe.seeds,
            stated=frozenset(recipe.stated),
            inherent=inherent,
        )

    @property
    def labels(self) -> tuple[str, ...]:
        return self.data, *(_LABELS[name](self.inherent | self.settings) for name in self.shown)

    @property
    def name(self) -> str:
        """The labels together.

        >>> Task("Birds", {"imbalance": 100, "lr": 0.1}, shown=("imbalance",)).name
        'Birds, ratio 100'
        """
        return ", ".join(self.labels)

    @property
    def has_cosine_head(self) -> bool:
        return self.settings.get("objective") in ("ldam", "gcl")

    @property
    def is_long_tailed(self) -> bool:
        return self.settings.get("imbalance", 1) > 1

    def showing(self, **settings: Any) -> "Task":
        """With further settings that set it apart."""
        return replace(self, settings=self.settings | settings, shown=(*self.shown, *settings))

    def hiding(self, setting: str) -> "Task":
        """Under the name that it shares with tasks that differ in `setting` alone."""
        return replace(self, shown=tuple(name for name in self.shown if name != setting))

    def in_geometry(self, geometry: str) -> "Task":
        return self.showing(geometry=geometry)

    def has(self, **settings: Any) -> bool:
        return settings.items() <= self.settings.items()

    def arm(self, name: str, **settings: Any) -> "Arm":
        merged = {"precision": PRECISION} | self.settings | settings
        rate = self.rates.get(merged.get("geometry", "clipped"))
        return Arm(self, name, merged if rate is None else {"lr": rate} | merged)


@dataclass(frozen=True)
class Arm:
    task: Task
    name: str
    settings: dict[str, Any]
    #: The settings whose values a paper states, besides the task's.
    stated: frozenset[str] = frozenset()
    #: Whether it is there for comparison only, and is no part of the paper's own experiment.
    is_control: bool = False
    #: The label that it shares with other arms, and the settings that tell it from those.
    family: str = ""
    differs_in: tuple[str, ...] = ()
    #: A reader's own settings for it, which outrank a profile's and a chapter's.
    overrides: dict[str, Any] = field(default_factory=dict)
    #: The arms whose runs chose its rate, unless a study of their own has them.
    trials: tuple["Arm", ...] = field(default=(), repr=False)

    @property
    def label(self) -> str:
        """What tables call it."""
        return self.family or self.name

    @property
    def title(self) -> str:
        """The label, and what sets it apart.

        >>> Task("Birds", {}).arm("SAM").varied("wide", rho=0.5).title
        'SAM, rho = 0.5'
        """
        own = (f"{name} = {setting_text(self.settings[name])}" for name in self.differs_in)
        return ", ".join([self.label, *own])

    def by_role(self, *differs_in: str) -> "Arm":
        """Labelled by its geometry and method."""
        return replace(self, family=style.arm(self.settings), differs_in=differs_in)

    def changed(self, **settings: Any) -> "Arm":
        return replace(self, settings=self.settings | settings)

    def varied(self, value: object, **settings: Any) -> "Arm":
        """One of several changes, whose `value` tells it from the others."""
        return replace(
            self.changed(**settings),
            name=f"{self.name}, {value}",
            family=self.label,
            differs_in=tuple(dict.fromkeys([*self.differs_in, *settings])),
        )

    def measuring(self, *diagnostics: str) -> "Arm":
        return self.changed(diagnostics=[*self.settings.get("diagnostics", []), *diagnostics])

    def stating(self, *settings: str) -> "Arm":
        return replace(self, stated=self.stated.union(settings))

    def has(self, **settings: Any) -> bool:
        return settings.items() <= self.settings.items()

    @property
    def recipe(self) -> Recipe:
        values, names = self.settings | {"seeds": len(self.task.seeds)}, self.task.stated
        said = {name: value for name, value in values.items() if name in names | self.stated}
        return chosen(**values) | stated(**said)


def seeded(arms: Iterable[Arm], seeds: Sequence[int] | None = None) -> list[dict[str, Any]]:
    """Each arm's runs, with `seeds` or else its task's. The seed changes fastest."""
    return [arm.settings | {"seed": seed} for arm in arms for seed in seeds or arm.task.seeds]


def setting_text(value: Any) -> str:
    """A setting's value, for a reader."""
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, default=str)
    return f"{value:g}" if isinstance(value, float) else str(value)


def data_name(dataset: str) -> str:
    """As the papers write it. A path gives its last part."""
    return _DATA_NAMES.get(dataset, Path(dataset).name or dataset)


def objective_name(settings: dict[str, Any]) -> str:
    """As the paper writes it."""
    name = settings["objective"]
    return {"glmc": "GL-Mixture", "genkl": "GenKL"}.get(name, name.upper())
