"""What one would try before a hyperbolic head, fitted on a run's own training samples."""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from hnnlib.backbones.registry import FROZEN_PREFIX, frozen_name
from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.sources import SOURCES
from hnnlib.errors import DataError
from hnnlib.experiments.planning.devices import resolve_device
from hnnlib.experiments.planning.plan import Plan, Sources, make_plan
from hnnlib.experiments.planning.user_defaults import PHOTO_NETWORK
from hnnlib.experiments.training.views import load_data
from hnnlib.objectives.registry import find_objective

#: The most photos that go through a network only for the baseline's sake.
MAX_PHOTOS = 5000
#: Of training samples × features × classes, which sets the cost of an iteration.
MAX_WORK = 10**9
#: Of training samples × features, which are copied in float64.
MAX_VALUES = 10**8
MAX_ITERATIONS = 1000


@dataclass(frozen=True)
class PlainScore:
    """A baseline's test results, in the form that a run has them."""

    name: str
    metrics: dict[str, float]
    confusions: dict[str, Any]

    @classmethod
    def of(cls, name: str, true: NDArray[Any], predicted: NDArray[Any]) -> Self:
        right, seen = true == predicted, np.bincount(true)
        by_class = np.bincount(true, right)[seen > 0] / seen[seen > 0]
        metrics = {"accuracy": 100 * right.mean(), "balanced_accuracy": 100 * by_class.mean()}
        counts = Counter(zip(true.tolist(), predicted.tolist(), strict=True))
        sides = dict(zip(("true", "predicted"), zip(*counts, strict=True), strict=True))
        return cls(name, metrics, sides | {"counts": list(counts.values())})


@dataclass(frozen=True)
class PlainBaselines:
    majority: PlainScore | None = None
    linear: PlainScore | None = None
    #: How the linear one was fitted, or why it was not.
    note: str = ""


def fit_baselines(settings: Mapping[str, Any], sources: Sources | None = None) -> PlainBaselines:
    """The majority class, and logistic regression on standardised inputs or frozen features."""
    plan = make_plan(settings, sources)
    if find_objective(plan.settings.objective).episodic:
        return PlainBaselines(note="Each episode draws new classes, so none can be fitted ahead.")
    source, named = plan.source, plan.settings.dataset in SOURCES
    many = source.is_images and source.train_samples > MAX_PHOTOS
    network, obstacle = frozen_name(str(plan.settings.backbone)), ""
    if not network and many and (named or source.streams):
        obstacle = (
            f"A linear probe needs the features of all {source.train_samples:,} training images, "
            f"which is too costly beyond {MAX_PHOTOS:,} unless the run has a frozen backbone."
        )
        if named:  # a page that is built from records must not depend on who has the data
            return PlainBaselines(note=f"{obstacle} The data was not loaded.")
    elif not network and source.streams:
        probe = {**settings, "backbone": FROZEN_PREFIX + PHOTO_NETWORK, "pretrained": False}
        try:
            return _fitted(_loaded(make_plan(probe | {"image_size": None}, sources)), PHOTO_NETWORK)
        except DataError as error:
            obstacle = f"A linear probe needs a pretrained network's features. {error}"
    try:
        data = _loaded(plan)
    except DataError as error:
        return PlainBaselines(note=f"The run is on record, but its data is not at hand. {error}")
    return PlainBaselines(_majority(data), note=obstacle) if obstacle else _fitted(data, network)


def _loaded(plan: Plan) -> Data:
    return load_data(plan, resolve_device(plan.execution.device))[0]


def _majority(data: Data) -> PlainScore:
    commonest, true = int(data.train.labels.bincount().argmax()), data.test.labels.numpy()
    name = f"Always “{data.classes[commonest]}”"
    return PlainScore.of(name, true, np.full_like(true, commonest))


def _fitted(data: Data, network: str | None) -> PlainBaselines:
    # scikit-learn is slow to import.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    samples, width, classes = len(data.train), int(np.prod(data.input_shape)), len(data.classes)
    if samples * width * classes > MAX_WORK or samples * width > MAX_VALUES:
        size = f"{samples:,} samples of {width:,} features in {classes:,} classes"
        return PlainBaselines(_majority(data), note=f"Logistic regression on {size} is too costly.")
    regression = LogisticRegression(max_iter=MAX_ITERATIONS)
    model = make_pipeline(StandardScaler(), regression)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the note says so
        model.fit(_vectors(data.train), data.train.labels.numpy())
    inputs = f"features of a frozen {network}" if network else "inputs"
    note = (
        f"The baseline is scikit-learn's logistic regression at its defaults, on the standardised "
        f"{inputs}, fitted to the model's {samples:,} training samples."
    )
    if regression.n_iter_.max() >= MAX_ITERATIONS:
        note += f" It had not converged after {MAX_ITERATIONS:,} iterations."
    name = "Linear probe" if network else "Logistic regression"
    linear = PlainScore.of(name, data.test.labels.numpy(), model.predict(_vectors(data.test)))
    return PlainBaselines(_majority(data), linear, note)


def _vectors(split: Split) -> NDArray[np.float64]:
    return split.read(torch.arange(len(split))).cpu().flatten(1).double().numpy()
