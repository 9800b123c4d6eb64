"""Scoring a classifier."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hnnlib._utils.model_state import preserved

#: A class is many-shot above the first count of training samples, and few-shot up to the second.
MANY_SHOT, FEW_SHOT = 100, 20


@dataclass(frozen=True)
class Evaluation:
    #: At least `accuracy`, in percent, and `nll`.
    metrics: dict[str, float]
    #: Results that are not single numbers.
    details: dict[str, Any] = field(default_factory=dict)


@torch.no_grad()
def evaluate_classifier(
    model: nn.Module, batches: Iterable[tuple[Tensor, Tensor]], train_counts: Tensor
) -> Evaluation:
    """Accuracy and loss. Where the training classes differ in size, also accuracy by size."""
    classes, scores = len(train_counts), []
    with preserved(model, training=False):
        for x, y in batches:
            logits = model(x).float()
            scores.append((F.cross_entropy(logits, y, reduction="sum")[None], y, logits.argmax(1)))
    losses, y, predicted = (torch.cat(parts).cpu() for parts in zip(*scores, strict=True))
    seen, right = y.bincount(minlength=classes), y[predicted == y].bincount(minlength=classes)
    by_class = 100 * right.double() / seen
    total = float(seen.sum())
    metrics = {
        "accuracy": 100 * float(right.sum()) / total,
        "balanced_accuracy": float(by_class.nanmean()),
        "nll": sum(losses.tolist()) / total,
    }
    many, few = train_counts > MANY_SHOT, train_counts <= FEW_SHOT
    groups = {"many": many, "medium": ~many & ~few, "few": few}
    present = {name: group for name, group in groups.items() if seen[group].sum() > 0}
    if len(present) > 1:
        metrics |= {f"{name}_accuracy": float(by_class[g].nanmean()) for name, g in present.items()}
    per_class = [None if value != value else value for value in by_class.tolist()]
    return Evaluation(metrics, {"per_class_accuracy": per_class})
