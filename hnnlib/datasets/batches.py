"""Batches that depend only on a seed and a position, so that a resumed run sees the same ones."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hnnlib._utils import distributed
from hnnlib.datasets.data import Split, send
from hnnlib.datasets.feeding import Feed
from hnnlib.datasets.images import ImageFiles

#: Images from disk are large, so evaluation takes as many as fit in this many values.
_EVALUATION_VALUES = 2**20


def derive_seed(*parts: int | str) -> int:
    """An independent seed for each purpose, epoch and rank."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7], "big")


def seeded_generator(*parts: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*parts))


@dataclass(frozen=True)
class Batch:
    """`model(x)` gives logits, which a stage's criterion compares with `y`."""

    x: Tensor
    y: Any
    #: Whatever else an objective's loss needs.
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Loader:
    """Draws batches from a split. Under DDP each rank takes its share of every batch."""

    split: Split
    batch_size: int
    device: torch.device
    augment: bool = False
    mirror: bool = True

    def __len__(self) -> int:
        return math.ceil(len(self.split) / self.batch_size)

    def epoch_indices(
        self, generator: torch.Generator, weights: Tensor | None = None
    ) -> list[Tensor]:
        """This rank's indices for each step: a shuffle, or weighted draws with replacement.

        The last batch is filled from the start of the shuffle, since a tiny one upsets BatchNorm.
        """
        ranks = distributed.world_size()
        size = math.ceil(min(self.batch_size, len(self.split)) / ranks) * ranks
        total = size * len(self)
        if weights is None:
            order = torch.randperm(len(self.split), generator=generator)
            order = order[torch.arange(total) % len(order)]
        else:
            order = torch.multinomial(weights, total, replacement=True, generator=generator)
        return [batch[distributed.rank() :: ranks] for batch in order.split(size)]

    def view(self, indices: Tensor, generator: torch.Generator) -> Tensor | ImageFiles:
        """`inputs` for a step of a `Feed`: the same draws, but files are left for it to decode."""
        if isinstance(self.split.inputs, ImageFiles):
            return self.split.inputs.drawn(indices, generator if self.augment else None)
        x = self.split.read(indices, device=self.device)
        return shift_and_mirror(x, generator, self.mirror) if self.augment and x.ndim == 4 else x

    @cached_property
    def _labels(self) -> Tensor:
        return send(self.split.labels, self.device)

    def labels(self, indices: Tensor) -> Tensor:
        return self._labels[send(indices, self.device)]

    def epoch(self, generator: torch.Generator, weights: Tensor | None = None) -> Feed[Batch]:
        def steps() -> Iterator[tuple[Any, Tensor]]:
            views = ((self.view(i, generator), i) for i in self.epoch_indices(generator, weights))
            # Drawn at once, or a caller's own draws would depend on how far ahead workers are.
            yield from list(views) if isinstance(self.split.inputs, ImageFiles) else views

        return Feed(lambda x, indices: Batch(x, self.labels(indices)), steps(), self.device)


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


def skip(batches: Iterator[Batch], steps: int) -> None:
    """Pass over the first `steps` of fresh batches, with their draws. A `Feed` decodes none."""
    for _ in range(steps):
        next(batches.steps if isinstance(batches, Feed) else batches)


def class_balancing_weights(labels: Tensor) -> Tensor:
    """Sampling weights under which every class is equally likely."""
    return 1 / labels.bincount()[labels].double()


class BalancedDraws(Sequence[tuple[Tensor, Tensor]]):
    """As good as endless class-balanced batches, each fixed by the seed and its index."""

    def __init__(self, split: Split, batch_size: int, device: torch.device, seed: int) -> None:
        self.split, self.batch_size, self.device, self.seed = split, batch_size, device, seed
        self.weights = class_balancing_weights(split.labels)

    def __len__(self) -> int:
        return 2**31

    def __getitem__(self, index: Any) -> Any:
        generator = seeded_generator(self.seed, "validation", index, distributed.rank())
        indices = torch.multinomial(self.weights, self.batch_size, True, generator=generator)
        x = self.split.read(indices, device=self.device)
        return x, send(self.split.labels[indices], self.device)


def in_order(split: Split, device: torch.device, size: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
    """The whole split once, with no augmentation, in batches of `size` or of a size that suits."""
    size = size or min(max(_EVALUATION_VALUES // math.prod(split.inputs.shape[1:]), 32), 1024)
    loader, unused = Loader(split, size, device), torch.Generator()
    steps = ((loader.view(i, unused), i) for i in torch.arange(len(split)).split(size))
    return Feed(lambda x, indices: (x, loader.labels(indices)), steps, device)


def joined(parts: Iterable[Tensor], rows: int) -> Tensor:
    """`torch.cat` of a network's outputs, which have so many `rows` in all.

    Kept in a list, each would pin the freed activations around it: gigabytes over a data set.
    """
    whole, start = torch.empty(0), 0
    for part in parts:
        if start == 0:
            whole = part.new_empty(rows, *part.shape[1:])
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def fixed_sample(split: Split, count: int) -> Split:
    """At most `count` samples in their own order, the same ones for every run on this data."""
    if len(split) <= count:
        return split
    order = torch.randperm(len(split), generator=seeded_generator("diagnostics"))
    return split.take(order[:count].sort().values)
