"""The settings that the planner gives to typical runs. Nothing is trained or downloaded."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from hnnlib.backbones.registry import FROZEN_PREFIX
from hnnlib.datasets.sources import SOURCES
from hnnlib.experiments.planning.defaults import IMAGE_BACKBONE
from hnnlib.experiments.planning.plan import Sources, make_plan
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.planning.user_defaults import PHOTO_NETWORK
from hnnlib.objectives.registry import OBJECTIVES

Values = dict[str, Any]

FROZEN = FROZEN_PREFIX + PHOTO_NETWORK
TABLE_SHAPES = [(150, 4), (10_000, 20)]
PHOTOS = 150
CHOICES: list[Values] = [
    {"geometry": "hnn"},
    {"geometry": "euclidean"},
    {"dim": 8},
    {"optimizer": "adam"},
    {"adaptive_sam": True},
    {"milestones": (0.5,)},
    *({"objective": name} for name in OBJECTIVES),
]
#: The cases on which each of `CHOICES` is tried.
STARTS = ("`cifar100`", "`cifar100`, frozen")
#: A table's defaults all move together, so these are shown in full.
TABLE_CHOICES: list[Values] = [
    {"geometry": "euclidean"},
    {"geometry": "hnn"},
    {"optimizer": "adam"},
    {"dim": 8},
]


def _write_table(path: Path, shape: tuple[int, int]) -> Path:
    features = pd.DataFrame(np.random.default_rng(0).normal(size=shape)).add_prefix("x")
    features.assign(label=np.resize(list("abc"), len(features))).to_csv(path, index=False)
    return path


def _write_photos(folder: Path) -> Path:
    generator = np.random.default_rng(0)
    for number in range(PHOTOS):
        path = folder / "abcde"[number % 5] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(256, size=(240, 320, 3), dtype=np.uint8)).save(path)
    return folder


def _cases(scratch: Path) -> dict[str, Values]:
    """A user's data of each kind, and then every named data set."""
    cases: dict[str, Values] = {}
    for rows, columns in TABLE_SHAPES:
        path = _write_table(scratch / f"{rows}.csv", (rows, columns))
        cases[f"A table, {rows:,} × {columns}"] = {"dataset": path}
    photos = _write_photos(scratch / "photos")
    cases[f"{PHOTOS} photos"] = {"dataset": photos}
    cases[f"{PHOTOS} photos, from scratch"] = {"dataset": photos, "backbone": IMAGE_BACKBONE}
    for name, source in SOURCES.items():
        episodes = {"objective": "protonet"} if source.few_shot else {}
        cases[f"`{name}`"] = {"dataset": name, **episodes}
        if name == "cifar100":
            cases[f"`{name}`, frozen"] = {"dataset": name, "backbone": FROZEN}
    return cases


def _moved(before: Values, after: Values, choice: Values) -> Values:
    """A setting that is left with no effect goes back to its declared default, and is left out."""
    return {
        name: value
        for name, value in after.items()
        if name not in choice and value not in (before[name], Settings.model_fields[name].default)
    }


class Defaults(NamedTuple):
    #: Each case's settings.
    by_data: dict[str, Values]
    #: Each of `TABLE_CHOICES`, with the settings that the first table then gets.
    of_table: list[tuple[Values, Values]]
    #: Each choice that moves a default, with what it moves from each of `STARTS`.
    by_choice: list[tuple[Values, list[Values]]]


@cache
def defaults() -> Defaults:
    sources = Sources()

    def planned(given: Values) -> Values:
        plan = make_plan(given | {"device": "cpu"}, sources)
        return plan.settings.model_dump() | {"learner_options": plan.asked_options}

    with TemporaryDirectory() as scratch:
        cases = _cases(Path(scratch))
        by_data = {name: planned(given) for name, given in cases.items()}
        first_table = next(iter(cases.values()))
        of_table = [(each, planned(first_table | each)) for each in TABLE_CHOICES]
        by_choice = [
            (each, [_moved(by_data[name], planned(cases[name] | each), each) for name in STARTS])
            for each in CHOICES
        ]
    moving = [(each, changes) for each, changes in by_choice if any(changes)]
    return Defaults(by_data, of_table, moving)


def usual_values(name: str) -> list[Any]:
    """The different values of a setting over the cases, or else its declared default."""
    values: list[Any] = []
    for settings in defaults().by_data.values():
        if name not in ("dataset", "objective", "precision") and settings[name] not in [
            None,
            *values,
        ]:
            values.append(settings[name])
    return values or [Settings.model_fields[name].default]
