"""Cycling through a collection of batches without end, from a position that can be saved."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from copy import copy
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from hnnlib._utils.randomness import generator_states


class Cycle:
    """An endless iterator over `batches`. One pass through them is a *lap*.

    Unlike itertools.cycle, it stores no batch, and a DataLoader reshuffles on each lap. The
    loader's random draws depend only on the lap and the position, so a resumed run sees the same
    batches.
    """

    def __init__(self, batches: Iterable[Any]) -> None:
        if isinstance(batches, Iterator):
            raise TypeError(
                "val_batches is read many times over, so pass a list or a DataLoader, "
                "not an iterator or generator."
            )
        self.batches = batches
        self.seek(0)

    def seek(self, position: int, lap: int = 0) -> None:
        """Continue from `position` batches into that lap."""
        self.position, self.lap = position, lap
        self._rest: Iterator[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"batches": _without_workers(self.batches), "_rest": None}

    def __next__(self) -> Any:
        for _ in range(2):
            if self._rest is None:
                self._rest = self._from(self.position)
            for batch in self._rest:
                self.position += 1
                return batch
            self.seek(0, self.lap + 1)
        raise ValueError("val_batches is empty. Hold some training data out for validation.")

    def _from(self, start: int) -> Iterator[Any]:
        batches = self.batches
        if isinstance(batches, Sequence):
            return (batches[i] for i in range(start, len(batches)))
        return islice(_seeded_lap(_without_workers(batches), self.lap), start, None)


def _seeded_lap(loader: Iterable[Any], lap: int) -> Iterator[Any]:
    """Yield one lap's batches, each drawn under a seed of its own.

    As a method it would form a reference cycle, and a DataLoader that only the garbage collector
    frees waits five seconds for each of its workers.
    """
    batches, batcher = None, getattr(loader, "batch_sampler", None)
    samplers = [getattr(owner, "sampler", None) for owner in (loader, batcher)]
    own = [getattr(owner, "generator", None) for owner in (loader, *samplers)]
    generators = [torch.default_generator, *(g for g in own if isinstance(g, torch.Generator))]
    for position in count():
        with _seeded(hash((lap, position)) % 2**32, generators):
            try:
                batches = iter(loader) if batches is None else batches
                batch = next(batches)
            except StopIteration:
                return
        yield batch


def _without_workers(batches: Iterable[Any]) -> Iterable[Any]:
    """Return the batches, or a copy of a DataLoader without its persistent workers.

    Those workers cannot be copied, and would share their position with the loader's other users.
    """
    if isinstance(batches, DataLoader) and batches.persistent_workers:
        batches = copy(batches)
        batches._iterator = None
    return batches


def _seeded(seed: int, generators: list[torch.Generator]) -> ExitStack:
    """Seed `generators` and those of NumPy and Python. Closing the returned stack restores them."""
    stack = generator_states(generators)
    for generator in generators:
        generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    return stack
