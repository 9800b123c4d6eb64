"""The `paper` profile: both papers' experiments, with their data, backbones and schedules.

>>> chosen = runs("long_tail", dataset="cifar100", objective="drw", imbalance=200, seed=0)
>>> len(chosen), chosen[0]["rho"]
(7, 0.8)
"""

import json
from functools import cache
from typing import Any

from hnnbook.studies import (
    classification_study,
    few_shot_study,
    long_tail_study,
    noisy_labels_study,
    poster_study,
    sensitivity_study,
)
from hnnbook.studies.arms import Arm
from hnnbook.studies.recipe import Recipe
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.plan import SETTING_NAMES
from hnnlib.experiments.planning.settings import Execution, Settings
from hnnlib.experiments.planning.validation import nearest

#: The studies' experiments, grouped where they share their runs.
EXPERIMENTS = {
    "classification": [
        classification_study.TABLE_3,
        classification_study.SPECTRA,
        classification_study.FIGURES_9_AND_10,
        classification_study.POWER_ITERATION,
        classification_study.DELTA,
    ],
    "long_tail": [long_tail_study.TABLE_4, long_tail_study.SPECTRA],
    "noisy_labels": [noisy_labels_study.TABLE_7],
    "few_shot": [few_shot_study.TABLE_8],
    "fixed_curvature": [few_shot_study.TABLE_9, long_tail_study.TABLE_10],
    "sam_radius": [sensitivity_study.TABLE_11],
    "inner_iterations": [sensitivity_study.TABLE_12],
    "perturbations": [classification_study.FIGURE_1],
    "gradients": [poster_study.GRADIENTS],
    "robustness": [
        poster_study.ATTACKS,
        poster_study.DETECTION,
        poster_study.BENCHMARKS,
        poster_study.BENCHMARK_CONTROLS,
    ],
    "dimension": [poster_study.DIMENSION, poster_study.FEATURE_SPACE],
    "clipping_radius": [poster_study.CLIPPING_RADIUS],
    "prototypes": [poster_study.PROTOTYPES, poster_study.PROTOTYPE_CONTROLS],
}


def recipes(experiment: str, *, controls: bool = False) -> list[Recipe]:
    """Each configuration, with its stated and its chosen values apart."""
    if experiment not in EXPERIMENTS:
        raise SettingsError(
            f"The paper profile has no experiment {experiment!r}. "
            + nearest(experiment, EXPERIMENTS)
        )
    distinct: dict[str, Arm] = {}
    for arm in _arms(experiment):
        if controls or not arm.is_control:
            distinct.setdefault(_training(arm), arm)
    return [
        (arm.changed(diagnostics=list(asked)) if (asked := _diagnostics()[key]) else arm).recipe
        for key, arm in distinct.items()
    ]


def _arms(experiment: str) -> list[Arm]:
    return [arm for part in EXPERIMENTS[experiment] for arm in part.arms("paper")]


def _training(arm: Arm) -> str:
    """Equal for arms that train the same model."""
    return json.dumps(arm.settings | {"diagnostics": None}, sort_keys=True)


@cache
def _diagnostics() -> dict[str, dict[str, None]]:
    """All that any chapter asks of a model, since a later request would train it again."""
    asked: dict[str, dict[str, None]] = {}
    for arm in (arm for experiment in EXPERIMENTS for arm in _arms(experiment)):
        names = dict.fromkeys(arm.settings.get("diagnostics", ()))
        asked.setdefault(_training(arm), {}).update(names)
    return asked


def runs(experiment: str, *, controls: bool = False, **where: Any) -> list[dict[str, Any]]:
    """The experiment's runs, for `run_grid` or `dry_run`. Keywords keep those that match.

    With `controls`, they are all that its chapter trains, and not only the paper's own arms.
    """
    kept = [run for recipe in recipes(experiment, controls=controls) for run in recipe.runs()]
    fields = Settings.model_fields | Execution.model_fields
    for name, wanted in where.items():
        if name not in fields:
            raise SettingsError(f"Unknown setting {name!r}. {nearest(name, SETTING_NAMES)}")
        values = [run.get(name, fields[name].default) for run in kept]
        if wanted not in values:
            raise SettingsError(
                f"No such run of {experiment!r} has {name}={wanted!r}, only "
                f"{', '.join(dict.fromkeys(map(repr, values)))}. Keywords select runs. To change "
                f"them, use [run | {{{name!r}: {wanted!r}}} for run in runs]."
            )
        kept = [run for run, value in zip(kept, values, strict=True) if value == wanted]
    return kept
