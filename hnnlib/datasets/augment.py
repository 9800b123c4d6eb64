"""Augmentation of whole batches at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hnnlib.datasets.data import send


def shift_and_mirror(images: Tensor, generator: torch.Generator, mirror: bool) -> Tensor:
    """Pad by an eighth of the side (4 pixels on CIFAR), crop at random, and perhaps mirror."""
    count, channels, height, width = images.shape
    pad = min(height, width) // 8
    top, left = torch.randint(2 * pad + 1, (2, count, 1), generator=generator)
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    if mirror:
        mirrored = torch.rand(count, 1, generator=generator) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    padded = F.pad(images, (pad,) * 4).flatten(2)
    starts = send(rows * (width + 2 * pad), images.device)
    pixels = starts[:, :, None] + send(columns, images.device)[:, None, :]
    return padded.gather(2, pixels.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)
