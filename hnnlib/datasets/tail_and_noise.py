"""Making a training set long-tailed, or its labels noisy.

The long tail is that of CIFAR-LT (Cui et al., 2019; Cao et al., 2019).
"""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from hnnlib.datasets.data import Data, Split

NoiseKind = Literal["symmetric", "asymmetric"]

#: Truck → automobile, bird → airplane, deer → horse, and cat ↔ dog (Patrini et al., 2017).
_CIFAR10_CONFUSIONS = {9: 1, 2: 0, 4: 7, 3: 5, 5: 3}
_CIFAR100_GROUP = 5


def tail_sizes(available: list[int], imbalance: float) -> list[int]:
    """Return how many samples each class keeps, given how many it has.

    The j-th largest of K classes keeps ⌊n_max·(1/imbalance)^(j/(K−1))⌋, with j counted from 0.
    Classes of equal size are ranked by label. A class keeps at least one sample, and at most all of
    them.

    >>> tail_sizes([100, 100, 100], 4)
    [100, 50, 25]
    >>> tail_sizes([3, 100, 0, 80], 4)
    [3, 100, 0, 50]
    """
    ranked = sorted((j for j, count in enumerate(available) if count), key=lambda j: -available[j])
    largest, last = max(available), max(len(ranked) - 1, 1)
    sizes = [0] * len(available)
    for rank, label in enumerate(ranked):
        size = int(largest * (1 / imbalance) ** (rank / last))
        sizes[label] = min(max(size, 1), available[label])
    return sizes


def cut_long_tail(data: Data, imbalance: float, seed: int) -> Data:
    """Thin out the training set, so that its largest class is `imbalance` times its smallest.

    With seed 0, CIFAR keeps exactly the images of the usual CIFAR-LT split.
    """
    labels = data.train.labels.numpy()
    sizes = tail_sizes(data.train.class_counts(len(data.classes)).tolist(), imbalance)
    generator = np.random.RandomState(seed)
    kept = [
        generator.permutation(np.flatnonzero(labels == label))[:size]
        for label, size in enumerate(sizes)
    ]
    largest, smallest = max(sizes), min(size for size in sizes if size)
    note = (
        f"Long tail: kept {sum(sizes)} of {len(labels)} training samples, from {largest} down to "
        f"{smallest} a class, a ratio of {largest / smallest:.4g}."
    )
    train = data.train.take(torch.from_numpy(np.sort(np.concatenate(kept))))
    return replace(data, train=train, notes=(*data.notes, note))


def corrupt(data: Data, rate: float, kind: NoiseKind, dataset: str, seed: int) -> Data:
    """Redraw a share `rate` of the training labels.

    Symmetric noise draws from all K classes, so about rate·(K−1)/K of the labels end up wrong.
    """
    # The seed differs from that of the splits. Otherwise the samples that are corrupted would be
    # correlated with those that a split chose.
    generator = np.random.RandomState([seed, 1])
    labels, classes = data.train.labels.clone(), len(data.classes)
    chosen = torch.from_numpy(generator.permutation(len(labels))[: round(rate * len(labels))])
    if kind == "symmetric":
        labels[chosen] = torch.from_numpy(generator.randint(classes, size=len(chosen))).long()
    else:
        labels[chosen] = confusions(dataset, classes)[labels[chosen]]
    return relabel(data, labels, f"{kind} noise at rate {rate:g}")


def confusions(dataset: str, classes: int) -> Tensor:
    """Return the class that asymmetric noise turns each class into. It is usually the next.

    >>> confusions("digits", 4)
    tensor([1, 2, 3, 0])
    """
    if dataset == "cifar10":
        return torch.tensor([_CIFAR10_CONFUSIONS.get(j, j) for j in range(classes)])
    group = _CIFAR100_GROUP if dataset == "cifar100" else classes
    return torch.arange(classes).view(-1, group).roll(-1, 1).flatten()


def relabel(data: Data, labels: Tensor, origin: str) -> Data:
    """Replace the training labels, and note how many of them that makes wrong."""
    wrong = int((labels != data.train.labels).sum())
    note = (
        f"Noisy labels ({origin}): {wrong} of {len(labels)} training labels are wrong, or "
        f"{wrong / len(labels):.2%}. Validation and test labels are unchanged."
    )
    return replace(data, train=Split(data.train.inputs, labels), notes=(*data.notes, note))
