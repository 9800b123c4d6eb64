"""Each estimator of dF/dc against finite differences, at exact minima of small HNNs."""

from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hnnbook.theory.ground_truth import NoSmoothMinimum, SmallHNN
from hnnlib.datasets.data import Split
from hnnlib.datasets.sources import load_digits
from hnnlib.datasets.splits import stratified_indices

CLASSES, SAMPLES, FEATURES, FEATURE_NORM = 4, 200, 3, 2.0
CLIPS, CURVATURES = (None, 1.0), (0.1, 1.0)
#: Between a few steps and convergence, conjugate gradients amplify rounding, so none is listed.
ESTIMATORS: dict[str, dict[str, Any]] = {
    "The dense inverse": {"method": "exact"},
    "Four damped conjugate-gradient steps": {"steps": 4, "damping": 0.03},
    "The paper's method: a series with J = 2": {"method": "paper", "steps": 2},
    "No response of the weights": {"method": "direct"},
}


def estimator_errors(seeds: tuple[int, ...] = (0, 1, 2)) -> pd.DataFrame:
    """Return each estimator's value and the truth, at a minimum for each seed, head and c.

    A minimum on the kink of the clipping has no derivative, and is left out.
    """
    rows, digits = [], load_digits().train
    for seed, clip, c in product(seeds, CLIPS, CURVATURES):
        with suppress(NoSmoothMinimum):
            minimum = SmallHNN(*small_sample(digits, seed), clip).fit(c, seed)
            truth = float(minimum.slopes.sum())
            values = {name: minimum.estimate(**each).value for name, each in ESTIMATORS.items()}
            rows += [(name, float(value), truth) for name, value in values.items()]
    return pd.DataFrame(rows, columns=["estimator", "value", "truth"])


def small_sample(split: Split, seed: int) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """Two halves of a sample of the first few classes, as its top principal components."""
    order = torch.from_numpy(np.random.RandomState(seed).permutation(len(split)))
    chosen = order[torch.isin(split.labels[order], split.labels.unique()[:CLASSES])][:SAMPLES]
    x, y = (
        split.read(chosen).flatten(1).double(),
        split.labels[chosen].unique(return_inverse=True)[1],
    )
    x = x - x.mean(0)
    axes = torch.linalg.svd(x, full_matrices=False).Vh[:FEATURES]
    x = x @ (axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()).T
    fitted, held_out = stratified_indices(y, 0.5, seed)
    x = x * FEATURE_NORM / x.square().sum(1).mean().sqrt()
    return (x[fitted], y[fitted]), (x[held_out], y[held_out])
