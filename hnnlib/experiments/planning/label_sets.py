"""Checking the name of a set of human labels."""

from hnnlib.datasets.cifar import LABEL_SETS, short_name
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.validation import nearest


def resolve_noise(noise: float | str, dataset: str) -> float | str:
    """A rate as it is, and a label set by its short name, so that equal runs share a name."""
    if not isinstance(noise, str):
        return noise
    if name := short_name(dataset, noise):
        return name
    owner = next((other for other in LABEL_SETS if short_name(other, noise)), None)
    fault = f"those are labels of {owner}" if owner else "give a rate from 0 to 1 or a label set"
    if dataset in LABEL_SETS:
        advice = nearest(noise, LABEL_SETS[dataset])
    else:
        advice = f"Only {' and '.join(LABEL_SETS)} have label sets: try a rate, as in noise=0.4."
    raise SettingsError(f"noise={noise!r} is not valid for {dataset}: {fault}. {advice}")
