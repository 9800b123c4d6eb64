"""Out-of-distribution detection: how well a model's scores tell familiar inputs from others.

It follows the protocol of Liu et al. (2020), and needs scikit-learn.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hnnlib.errors import DataError
from hnnlib.measure.loss_probe import require_count

#: The protocol sets 10,000 known images against 2,000 unknown, so AUPR's chance level is 83.3%.
KNOWN_PER_UNKNOWN = 5


def softmax_score(logits: Tensor) -> Tensor:
    """Return each input's largest class probability.

    It is computed in float64, so that confident inputs do not all tie at 1.

    Args:
        logits: The model's logits, with a row for each input.

    >>> softmax_score(torch.zeros(1, 4))
    tensor([0.2500], dtype=torch.float64)
    """
    return logits.detach().cpu().double().softmax(-1).amax(-1)


def energy_score(logits: Tensor) -> Tensor:
    """Return log Σ_j exp(logit_j) for each input.

    This is minus the energy at temperature 1, so that familiar inputs score high.

    Args:
        logits: The model's logits, with a row for each input.

    >>> energy_score(torch.zeros(1, 4)).exp()
    tensor([4.], dtype=torch.float64)
    """
    return logits.detach().cpu().double().logsumexp(-1)


class Detection(NamedTuple):
    """Three measures of detection in percent, with in-distribution as the positive class."""

    #: The share of unknown inputs that pass the strictest threshold which 95% of known ones pass.
    fpr95: float
    #: The area under the ROC curve.
    auroc: float
    #: The area under the precision-recall curve, computed as average precision.
    aupr: float


def detection_metrics(known: Tensor, unknown: Tensor) -> Detection:
    """Measure how well the scores separate in-distribution inputs from the others.

    Args:
        known: A score for each in-distribution input. A higher score means more familiar.
        unknown: A score for each out-of-distribution input.

    >>> detection_metrics(torch.tensor([2.0, 4.0]), torch.tensor([1.0, 3.0]))[:2]
    (50.0, 75.0)
    """
    from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

    _check_scores(known, unknown)
    scores = torch.cat([known.cpu(), unknown.cpu()]).detach().double().numpy()
    is_known = np.arange(len(scores)) < len(known)
    false_rate, true_rate, _ = roc_curve(is_known, scores, drop_intermediate=False)
    return Detection(
        fpr95=100 * float(false_rate[np.searchsorted(true_rate, 0.95)]),
        auroc=100 * float(roc_auc_score(is_known, scores)),
        aupr=100 * float(average_precision_score(is_known, scores)),
    )


class DetectionSummary(NamedTuple):
    """The mean and standard deviation over draws, and the number of scores in each draw."""

    mean: Detection
    std: Detection
    known: int
    unknown: int


def detection_benchmark(
    known: Tensor, unknown: Tensor, *, draws: int = 10, seed: int = 0
) -> DetectionSummary:
    """Return the mean and standard deviation of `detection_metrics` over random draws.

    Each draw holds five known scores for every unknown one, so that AUPR is comparable between data
    sets. Whichever kind is in excess is subsampled.

    Args:
        known: A score for each in-distribution input. A higher score means more familiar.
        unknown: A score for each out-of-distribution input.
        draws: The number of draws.
        seed: Fixes the draws.

    >>> summary = detection_benchmark(torch.zeros(100), torch.zeros(100))
    >>> summary.known, summary.unknown, round(summary.mean.aupr, 1)
    (100, 20, 83.3)
    """
    require_count(draws=draws)
    _check_scores(known, unknown)
    unknown_count = max(1, min(len(unknown), len(known) // KNOWN_PER_UNKNOWN))
    known_count = min(len(known), KNOWN_PER_UNKNOWN * unknown_count)
    generator = torch.Generator().manual_seed(seed)

    def draw(scores: Tensor, count: int) -> Tensor:
        return scores[torch.randperm(len(scores), generator=generator)[:count]]

    results = np.array(
        [
            detection_metrics(draw(known, known_count), draw(unknown, unknown_count))
            for _ in range(draws)
        ]
    )
    mean, std = Detection(*results.mean(0).tolist()), Detection(*results.std(0).tolist())
    return DetectionSummary(mean, std, known_count, unknown_count)


def _check_scores(known: Tensor, unknown: Tensor) -> None:
    for name, scores in (("known", known), ("unknown", unknown)):
        if scores.ndim != 1 or not len(scores) or not scores.isfinite().all():
            raise DataError(f"`{name}` must hold one finite score for each of one or more inputs.")
