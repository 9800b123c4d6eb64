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

#: An evaluation batch holds about this many numbers, so that large images come in small batches.
_EVALUATION_VALUES = 2**20


def derive_seed(*parts: int | str) -> int:
    """Return a seed that is a hash of `parts`, such as a run's seed, a purpose and an epoch."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7], "big")


def seeded_generator(*parts: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*parts))


@dataclass(frozen=True)
class Batch:
    """The data of one step. The stage's criterion compares `model(x)` with `y`."""

    x: Tensor
    y: Any
    #: Whatever else an objective's loss needs.
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Loader:
    """Draws batches from a split. With several GPUs, each rank takes its share of every batch."""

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
        """Return this rank's sample indices for each step of an epoch.

        The samples are shuffled or, given `weights`, drawn with replacement. The last batch is
        filled up from the start of the shuffle, since a tiny batch upsets BatchNorm.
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
        """Return the inputs of these samples, with a random augmentation if `augment` is on.

        Image files come back undecoded, with their random draws attached, for a `Feed` to decode.
        """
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
        """Return the batches of one epoch. `weights` are as in `epoch_indices`."""

        def steps() -> Iterator[tuple[Any, Tensor]]:
            views = ((self.view(i, generator), i) for i in self.epoch_indices(generator, weights))
            # For files, all the draws are made at once. Otherwise a caller's own draws from the
            # generator would depend on how far ahead the decoding workers are.
            yield from list(views) if isinstance(self.split.inputs, ImageFiles) else views

        return Feed(lambda x, indices: Batch(x, self.labels(indices)), steps(), self.device)


def shift_and_mirror(images: Tensor, generator: torch.Generator, mirror: bool) -> Tensor:
    """Return the images shifted at random and, with `mirror`, half of them flipped.

    This is the usual CIFAR augmentation, done on a whole batch at once: pad by an eighth of the
    side, which is 4 pixels on CIFAR, and crop back to the original size.
    """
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
    """Skip the first `steps` batches of an epoch, so that a run resumes in the middle of it.

    Their random draws are still made, but a `Feed` decodes none of their images.
    """
    for _ in range(steps):
        next(batches.steps if isinstance(batches, Feed) else batches)


def class_balancing_weights(labels: Tensor) -> Tensor:
    """Return sampling weights under which every class is equally likely."""
    return 1 / labels.bincount()[labels].double()


class BalancedDraws(Sequence[tuple[Tensor, Tensor]]):
    """A practically endless sequence of class-balanced batches, fixed by the seed."""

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
    """Yield the split's inputs and labels once, in order and with no augmentation.

    If `size` is 0, the batch size is chosen from the size of a sample.
    """
    size = size or min(max(_EVALUATION_VALUES // math.prod(split.inputs.shape[1:]), 32), 1024)
    loader, unused = Loader(split, size, device), torch.Generator()
    steps = ((loader.view(i, unused), i) for i in torch.arange(len(split)).split(size))
    return Feed(lambda x, indices: (x, loader.labels(indices)), steps, device)


def joined(parts: Iterable[Tensor], rows: int) -> Tensor:
    """Concatenate a network's outputs, which have `rows` rows in all.

    Each part is copied into the result as it arrives. Parts that are kept for `torch.cat` stop the
    allocator from reusing the freed memory around them, which costs gigabytes over a data set.
    """
    whole, start = torch.empty(0), 0
    for part in parts:
        if start == 0:
            whole = part.new_empty(rows, *part.shape[1:])
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def fixed_sample(split: Split, count: int) -> Split:
    """Return at most `count` samples, in order. Every run on this data gets the same ones."""
    if len(split) <= count:
        return split
    order = torch.randperm(len(split), generator=seeded_generator("diagnostics"))
    return split.take(order[:count].sort().values)
