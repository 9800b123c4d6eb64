"""The long-tailed view of a training set, as in CIFAR-LT (Cui et al., 2019; Cao et al., 2019)."""

from dataclasses import replace

import numpy as np
import torch

from hnnlib.datasets.data import Data


def tail_sizes(available: list[int], imbalance: float) -> list[int]:
    """⌊n_max·(1/imbalance)^(j/(K−1))⌋ samples for the j-th largest of K classes.

    Classes of equal size rank by label. A class keeps at least one sample, and at most all of them.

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
    """Thin out the training set. At seed 0, CIFAR gives the very images of the usual split."""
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
