"""Splitting and subsampling a data set at random, with every class in its own proportion."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hnnlib.datasets.data import Data
from hnnlib.errors import DataError


def stratified_indices(
    labels: Tensor, fraction: float, seed: int, copies: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the indices to keep and those to hold out, about `fraction` of each class.

    Every class keeps at least one sample, and every class of two or more has at least one held out.
    Samples that have the same number in `copies` stay together, and count as one in that rule.

    >>> kept, held_out = stratified_indices(torch.tensor([0, 0, 0, 0, 1, 1, 2]), 0.25, seed=0)
    >>> len(kept), len(held_out)
    (5, 2)
    """
    numbers = np.arange(len(labels)) if copies is None else copies.numpy()
    found = np.unique(numbers, return_index=True, return_inverse=True, return_counts=True)
    first, groups, sizes = map(torch.from_numpy, found[1:])
    chosen = torch.zeros(len(first), dtype=torch.bool)
    for members in _shuffled_classes(labels[first], seed):
        wanted = max(round(fraction * int(sizes[members].sum())), 1)
        # Groups of copies that are larger than the number wanted go last.
        members = members[(sizes[members] > wanted).argsort(stable=True)]
        count = int((sizes[members].cumsum(0) <= wanted).sum())
        chosen[members[: min(max(count, 1), len(members) - 1)]] = True
    # Copies may have different labels, so holding out a group can leave another class with no
    # training sample. Such a group is kept after all.
    chosen[groups[~torch.isin(labels, labels[~chosen[groups]])]] = False
    held_out = chosen[groups]
    return (~held_out).nonzero().flatten(), held_out.nonzero().flatten()


def subsample(data: Data, size: int, seed: int) -> Data:
    """Keep `size` training samples, in the classes' own proportions and at least one of each."""
    classes = _shuffled_classes(data.train.labels, seed)
    if not len(classes) <= size <= len(data.train):
        raise DataError(
            f"train_size={size} must lie between the number of classes ({len(classes)}) "
            f"and the number of training samples ({len(data.train)})."
        )
    # Divide each sample's position in its class by the size of the class. The samples with the
    # smallest ratios then have the classes' own proportions.
    shares = torch.cat([torch.arange(len(members)) / len(members) for members in classes])
    chosen = torch.cat(classes)[shares.argsort(stable=True)[:size]]
    return replace(data, train=data.train.take(chosen.sort().values))


def hold_out_validation(
    data: Data, fraction: float, seed: int, copies: Tensor | None = None
) -> Data:
    """Move `fraction` of the training set to `val`, unless the data has a validation split."""
    if data.val is not None or not fraction:
        return data
    kept, held_out = stratified_indices(data.train.labels, fraction, seed, copies)
    if not len(held_out):
        raise DataError(
            "Every class has only one training sample, or only copies of one, so none can be held "
            "out for validation."
        )
    return replace(data, train=data.train.take(kept), val=data.train.take(held_out))


def _shuffled_classes(labels: Tensor, seed: int) -> list[Tensor]:
    """Return the indices of each class's samples, in a random order."""
    # NumPy's legacy generator is frozen, so a split never changes with a library's version.
    order = torch.from_numpy(np.random.RandomState(seed).permutation(len(labels)))
    grouped = order[labels[order].argsort(stable=True)]
    return [members for members in grouped.split(labels.bincount().tolist()) if len(members)]
