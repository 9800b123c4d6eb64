"""The pieces of GenKL: finding samples that belong to no class, and labelling the others."""

from typing import NamedTuple

import torch
from torch import Tensor

from hnnlib.objectives.mixing import mixup, one_hot

#: What stands in for a negative entry of a uniform-like vector, in units of 1/K.
_FLOOR = 0.07


def uniform_like(count: int, classes: int, sigma: float, generator: torch.Generator) -> Tensor:
    """Distributions whose entries scatter about 1/K with deviation sigma/K."""
    entries = 1 + sigma * torch.randn(count, classes, generator=generator)
    entries = torch.where(entries > 0, entries, _FLOOR)
    return entries / entries.sum(1, keepdim=True)


def generalized_kl(p: Tensor, q: Tensor, alpha: float, beta: float) -> Tensor:
    """D(p‖q) = α·Σ p_j log₂p_j − Σ_{q_j ≥ (1−β)/K} p_j log₂q_j, for each row of q and of p.

    >>> generalized_kl(torch.tensor([[0.5, 0.5]]), torch.tensor([[0.5, 0.5], [1, 0]]), 1.0, 0.5)
    tensor([[ 0.],
            [-1.]])
    """
    dominant = q >= (1 - beta) / q.shape[1]
    return alpha * (p * p.log2()).sum(1) - torch.where(dominant, q, 1.0).log2() @ p.T


class Targets(NamedTuple):
    """A batch's rows are its conforming samples, its non-conforming ones, and the clean ones."""

    #: The double-hot labels of the two samples in each conforming mixture, and the first's share.
    first: Tensor
    second: Tensor
    share: float
    #: The soft labels of the clean mixtures.
    clean: Tensor


def double_hot(labels: Tensor, predictions: Tensor, label_weights: Tensor) -> Tensor:
    """u = v_y·onehot(y) + (max q)·onehot(argmax q).

    >>> double_hot(torch.tensor([0]), torch.tensor([[0.1, 0.2, 0.7]]), torch.full((3,), 0.25))
    tensor([[0.2500, 0.0000, 0.7000]])
    """
    confidence, predicted = predictions.max(1, keepdim=True)
    given = label_weights * one_hot(labels, len(label_weights))
    return given.scatter_add(1, predicted, confidence)


def genkl_loss(logits: Tensor, targets: Targets, conforming_weight: float) -> Tensor:
    """L_conforming + (L_clean + L_non-conforming)/ω, each a mean over its own rows, or 0."""
    start, stop = len(targets.first), len(logits) - len(targets.clean)
    conforming, others, clean = logits.log_softmax(1).tensor_split([start, stop])

    def overlap(labels: Tensor) -> Tensor:  # ln⟨u, softmax⟩
        return (conforming + labels.log()).logsumexp(1)

    on_conforming = _mean(mixup(overlap(targets.first), overlap(targets.second), targets.share))
    on_rest = _mean((clean * targets.clean).sum(1)) + _mean(others.mean(1))
    return -(on_conforming + on_rest / conforming_weight)


def _mean(values: Tensor) -> Tensor:
    return values.sum() / max(len(values), 1)
