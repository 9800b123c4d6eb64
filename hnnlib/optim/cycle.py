"""Going round a collection of batches for ever, from a position that can be saved."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any


class Cycle:
    """Unlike itertools.cycle it keeps no batch, and a DataLoader reshuffles on each lap."""

    def __init__(self, batches: Iterable[Any]) -> None:
        if isinstance(batches, Iterator):
            raise TypeError(
                "val_batches is read many times over, so pass a list or a DataLoader, "
                "not an iterator or generator."
            )
        self.batches = batches
        self.seek(0)

    def seek(self, position: int) -> None:
        """Continue from `position` batches into a lap."""
        self.position = position
        self._lap: Iterator[Any] | None = None

    def __next__(self) -> Any:
        for _ in range(2):
            if self._lap is None:
                self._lap = self._from(self.position)
            for batch in self._lap:
                self.position += 1
                return batch
            self.seek(0)
        raise ValueError("val_batches is empty. Hold some training data out for validation.")

    def _from(self, start: int) -> Iterator[Any]:
        batches = self.batches
        if isinstance(batches, Sequence):
            return (batches[i] for i in range(start, len(batches)))
        return islice(batches, start, None)
