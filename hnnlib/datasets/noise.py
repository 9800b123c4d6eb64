"""Views of a training set with corrupted labels."""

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


def corrupt(data: Data, rate: float, kind: NoiseKind, dataset: str, seed: int) -> Data:
    """Redraw a share `rate` of the training labels.

    Symmetric noise draws from all K classes, so about rate·(K−1)/K of the labels end up wrong.
    """
    # A stream of its own, or the corrupted samples would be tied to those that a split chose.
    generator = np.random.RandomState([seed, 1])
    labels, classes = data.train.labels.clone(), len(data.classes)
    chosen = torch.from_numpy(generator.permutation(len(labels))[: round(rate * len(labels))])
    if kind == "symmetric":
        labels[chosen] = torch.from_numpy(generator.randint(classes, size=len(chosen))).long()
    else:
        labels[chosen] = confusions(dataset, classes)[labels[chosen]]
    return relabel(data, labels, f"{kind} noise at rate {rate:g}")


def confusions(dataset: str, classes: int) -> Tensor:
    """The class that asymmetric noise turns each class into: by default, the next one.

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
