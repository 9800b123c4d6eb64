"""Mixing two batches into one."""

import math

import torch
import torch.nn.functional as F
from scipy.special import betaincinv
from torch import Tensor


def draw_share(alpha: float, generator: torch.Generator) -> float:
    """λ ~ Beta(alpha, alpha), by inversion, since torch's Beta takes no generator."""
    return float(betaincinv(alpha, alpha, float(torch.rand((), generator=generator))))


def draw_partners(x: Tensor, generator: torch.Generator) -> Tensor:
    """For each row of x, the row to mix it with."""
    return torch.randperm(len(x), generator=generator).to(x.device)


def mixup(first: Tensor, second: Tensor, share: float) -> Tensor:
    """λ·first + (1−λ)·second (Zhang et al., 2018)."""
    return share * first + (1 - share) * second


def mixed_labels(first: Tensor, second: Tensor, share: float, classes: int) -> Tensor:
    """The soft targets of a mixture.

    >>> mixed_labels(torch.tensor([0]), torch.tensor([2]), 0.75, classes=3)
    tensor([[0.7500, 0.0000, 0.2500]])
    """
    return mixup(F.one_hot(first, classes), F.one_hot(second, classes), share)


def cutmix(first: Tensor, second: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """Paste a box of `second`, of area 1−λ before the borders clip it (Yun et al., 2019).

    Vectors have no boxes, so they take a random share 1−λ of the coordinates of `second`.
    """
    if first.ndim == 2:
        width = first.shape[1]
        pasted = torch.randperm(width, generator=generator) < round((1 - share) * width)
    else:
        rows, columns = (_span(side, math.sqrt(1 - share), generator) for side in first.shape[2:])
        pasted = rows[:, None] & columns
    return torch.where(pasted.to(first.device), second, first)


def _span(side: int, fraction: float, generator: torch.Generator) -> Tensor:
    centre = side * torch.rand((), generator=generator)
    return (torch.arange(side) + 0.5 - centre).abs() < fraction * side / 2
