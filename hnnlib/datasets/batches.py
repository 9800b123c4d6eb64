"""Batches that depend only on a seed and a position, so that a resumed run sees the same ones."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from hnnlib._utils import distributed
from hnnlib.datasets.augment import shift_and_mirror
from hnnlib.datasets.data import Split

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

    def inputs(self, indices: Tensor, generator: torch.Generator) -> Tensor:
        """One random view of the samples, if augmentation is on."""
        x = self.split.read(indices, generator if self.augment else None).to(self.device)
        if self.augment and x.ndim == 4 and isinstance(self.split.inputs, Tensor):
            x = shift_and_mirror(x, generator, self.mirror)
        return x

    def labels(self, indices: Tensor) -> Tensor:
        return self.split.labels[indices].to(self.device)

    def epoch(self, generator: torch.Generator, weights: Tensor | None = None) -> Iterator[Batch]:
        for indices in self.epoch_indices(generator, weights):
            yield Batch(self.inputs(indices, generator), self.labels(indices))


def skip(batches: Iterator[Batch], steps: int) -> None:
    """Advance an epoch's batches, with all their random draws, to resume it after `steps`."""
    for _ in range(steps):
        next(batches)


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
        return self.split.read(indices).to(self.device), self.split.labels[indices].to(self.device)


def in_order(split: Split, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """The whole split once, with no augmentation."""
    size = min(max(_EVALUATION_VALUES // math.prod(split.inputs.shape[1:]), 32), 1024)
    for indices in torch.arange(len(split)).split(size):
        yield split.read(indices).to(device), split.labels[indices].to(device)
