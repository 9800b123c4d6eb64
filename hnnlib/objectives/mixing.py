"""Mixup and CutMix, which mix two batches into one. λ is called `share`."""

import math
from collections.abc import Sequence

import torch
from scipy.special import betaincinv
from torch import Tensor

from hnnlib.datasets.data import send


def draw_share(alpha: float, generator: torch.Generator) -> float:
    """Draw λ from Beta(alpha, alpha). It inverts the CDF, since torch's Beta takes no generator."""
    return float(betaincinv(alpha, alpha, torch.rand(1, generator=generator).tolist()[0]))


def draw_partners(x: Tensor, generator: torch.Generator) -> Tensor:
    """Return a random permutation, which gives each row of x a row to be mixed with."""
    return send(torch.randperm(len(x), generator=generator), x.device)


def mixup(first: Tensor, second: Tensor, share: float) -> Tensor:
    """Return λ·first + (1−λ)·second (Zhang et al., 2018)."""
    return share * first + (1 - share) * second


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Return one-hot rows of booleans.

    On some devices, `F.one_hot` reads the labels to check their range, which makes the CPU wait.
    """
    return labels[:, None] == torch.arange(classes, device=labels.device)


def mixed_labels(first: Tensor, second: Tensor, share: float, classes: int) -> Tensor:
    """Return the soft targets of a mixture.

    >>> mixed_labels(torch.tensor([0]), torch.tensor([2]), 0.75, classes=3)
    tensor([[0.7500, 0.0000, 0.2500]])
    """
    return mixup(one_hot(first, classes), one_hot(second, classes), share)


def draw_box(shape: Sequence[int], share: float, generator: torch.Generator) -> Tensor:
    """Return CutMix's mask: a box of area 1−λ before the borders clip it (Yun et al., 2019).

    Vectors have no boxes, so their mask is a random share 1−λ of the coordinates.
    """
    if len(shape) == 2:
        return torch.randperm(shape[1], generator=generator) < round((1 - share) * shape[1])
    rows, columns = (_span(side, math.sqrt(1 - share), generator) for side in shape[2:])
    return rows[:, None] & columns


def _span(side: int, fraction: float, generator: torch.Generator) -> Tensor:
    centre = side * torch.rand((), generator=generator)
    return (torch.arange(side) + 0.5 - centre).abs() < fraction * side / 2
