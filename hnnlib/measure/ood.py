"""Out-of-distribution detection, by the protocol of Liu et al. (2020). Needs scikit-learn."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hnnlib.errors import DataError
from hnnlib.measure.loss_probe import require_count

#: The protocol sets 10,000 known images against 2,000 unknown, so AUPR's chance level is 83.3%.
KNOWN_PER_UNKNOWN = 5


def softmax_score(logits: Tensor) -> Tensor:
    """The largest class probability, in float64 so that confident examples do not tie at 1.

    >>> softmax_score(torch.zeros(1, 4))
    tensor([0.2500], dtype=torch.float64)
    """
    return logits.detach().cpu().double().softmax(-1).amax(-1)


def energy_score(logits: Tensor) -> Tensor:
    """log Σ_j exp(logit_j): minus the energy at temperature 1, so that known inputs score high.

    >>> energy_score(torch.zeros(1, 4)).exp()
    tensor([4.], dtype=torch.float64)
    """
    return logits.detach().cpu().double().logsumexp(-1)


class Detection(NamedTuple):
    """Percentages, with in-distribution as the positive class."""

    #: Unknown inputs accepted by the strictest threshold that accepts 95% of known ones.
    fpr95: float
    auroc: float
    #: Average precision.
    aupr: float


def detection_metrics(known: Tensor, unknown: Tensor) -> Detection:
    """How well the scores of in-distribution (`known`) inputs stand above the `unknown` ones.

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
    """The mean and deviation over draws, and how many scores of each kind a draw holds."""

    mean: Detection
    std: Detection
    known: int
    unknown: int


def detection_benchmark(
    known: Tensor, unknown: Tensor, *, draws: int = 10, seed: int = 0
) -> DetectionSummary:
    """`detection_metrics` over random draws that hold five known scores to each unknown one.

    Whichever kind is in excess is subsampled, so AUPR is comparable between data sets.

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
