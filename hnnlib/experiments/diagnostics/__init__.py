"""The diagnostics: optional measurements of a model, which a run keeps in its record.

`DIAGNOSTICS` lists the names that the setting `diagnostics` takes.
"""

from typing import Any

from hnnlib.errors import SettingsError
from hnnlib.experiments.diagnostics import by_epoch, embeddings, robustness, weights
from hnnlib.experiments.diagnostics.diagnostic import Diagnostic
from hnnlib.experiments.planning.plan import Plan
from hnnlib.experiments.planning.validation import nearest
from hnnlib.objectives.base import Objective

#: A name that ends in a colon takes an argument after it.
DIAGNOSTICS: dict[str, type[Diagnostic]] = {
    "sharpness": weights.Sharpness,
    "profile": weights.Profile,
    "surface": weights.Surface,
    "spectrum": weights.Spectrum,
    "spectrum_128": weights.SmallSpectrum,
    "spectrum_power": weights.PowerSpectrum,
    "trace": weights.Trace,
    "density": weights.Density,
    "hyperbolicity": embeddings.FeatureHyperbolicity,
    "hyperbolicity_gaussian": embeddings.GaussianHyperbolicity,
    "hyperbolicity_shuffled": embeddings.ShuffledHyperbolicity,
    "hyperbolicity_radial": embeddings.RadialHyperbolicity,
    "embedding": embeddings.Embedding,
    "confusions": robustness.Confusions,
    "gradients": by_epoch.Gradients,
    "test_loss": by_epoch.Convergence,
    "attacks": robustness.Attacks,
    "ood:": robustness.OutOfDistribution,
    "ood_noise": robustness.NoiseDetection,
}


def check_diagnostics(plan: Plan) -> None:
    """Raise SettingsError if a diagnostic is unknown or does not suit the run. It loads no data."""
    for name in plan.execution.diagnostics:
        kind, argument = _find(name)
        kind.check(plan, argument)


def make_diagnostics(names: list[str], plan: Plan, objective: Objective) -> dict[str, Diagnostic]:
    """Build the named diagnostics. Do so before training, so that missing data is found early."""
    found = {name: _find(name) for name in names}
    return {name: kind(plan, objective, argument) for name, (kind, argument) in found.items()}


def watches_training(name: str) -> bool:
    """Return whether the diagnostic must see every epoch, so that a saved model is not enough."""
    return _find(name)[0].after_epoch is not Diagnostic.after_epoch


def still_valid(plan: Plan, recorded: dict[str, Any]) -> dict[str, Any]:
    """Return a record's diagnostics, without those that `plan` needs to have measured again.

    That is needed if a diagnostic's own data, such as a folder of unknown images, has changed.
    """
    asked = {name: _find(name) for name in plan.execution.diagnostics if name in recorded}
    stale = [name for name, (kind, arg) in asked.items() if kind.is_stale(recorded[name], arg)]
    return {name: result for name, result in recorded.items() if name not in stale}


def _find(name: str) -> tuple[type[Diagnostic], str]:
    """Return the diagnostic's class, and the argument after the colon in its name."""
    stem, colon, argument = name.partition(":")
    if stem + colon not in DIAGNOSTICS:
        choices = [f"{key}<data set or folder>" if key[-1] == ":" else key for key in DIAGNOSTICS]
        suggestion = nearest("ood:<data set or folder>" if stem == "ood" else name, choices)
        raise SettingsError(f"Unknown diagnostic {name!r}. {suggestion}")
    return DIAGNOSTICS[stem + colon], argument
