"""The `paper` profile: both papers' experiments, with their data, backbones and schedules.

>>> chosen = runs("long_tail", dataset="cifar100", objective="drw", imbalance=200, seed=0)
>>> len(chosen), chosen[0]["rho"]
(7, 0.8)
"""

from typing import Any

from hnnlib.errors import SettingsError
from hnnlib.experiments.plan import SETTING_NAMES
from hnnlib.experiments.profiles import fan, guo
from hnnlib.experiments.profiles.recipe import Recipe
from hnnlib.experiments.settings import Execution, Settings
from hnnlib.experiments.validation import nearest

EXPERIMENTS = {
    "classification": fan.classification,
    "long_tail": fan.long_tail,
    "noisy_labels": fan.noisy_labels,
    "few_shot": fan.few_shot,
    "fixed_curvature": fan.fixed_curvature,
    "sam_radius": fan.sam_radius,
    "inner_iterations": fan.inner_iterations,
    "gradients": guo.gradients,
    "robustness": guo.robustness,
    "dimension": guo.dimension,
    "clipping_radius": guo.clipping_radius,
}


def recipes(experiment: str) -> list[Recipe]:
    """Each configuration, with its stated and its chosen values apart."""
    if experiment not in EXPERIMENTS:
        raise SettingsError(
            f"The paper profile has no experiment {experiment!r}. "
            + nearest(experiment, EXPERIMENTS)
        )
    return list(EXPERIMENTS[experiment]())


def runs(experiment: str, **where: Any) -> list[dict[str, Any]]:
    """The experiment's runs, for `run_grid` or `dry_run`. Keywords keep those that match."""
    kept = [run for recipe in recipes(experiment) for run in recipe.runs()]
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
