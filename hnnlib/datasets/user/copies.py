"""Finding the samples that occur several times, so that a split can keep them together."""

import hashlib
from collections.abc import Hashable, Iterable

import numpy as np

from hnnlib.datasets.table_form import Column

#: A column with so few values cannot tell samples apart.
_FEW = 20


def first_alike(keys: Iterable[Hashable]) -> np.ndarray:
    """Return the position at which each key first occurs.

    >>> first_alike("abab").tolist()
    [0, 1, 0, 1]
    """
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key, position) for position, key in enumerate(keys)])


def originals(samples: np.ndarray, columns: Iterable[Column] = ()) -> np.ndarray:
    """Return the position of the first copy of each row or image.

    Rows of a few categories are alike by chance, and new rows will be like them too.
    """
    first, own = _first_equal(samples), np.arange(len(samples))
    if samples.ndim > 2 or (first == own).all():
        return first
    categories = {number for number, column in enumerate(columns) if column.values}
    numbers = (cells for number, cells in enumerate(samples.T) if number not in categories)
    if any(len(np.unique(cells)) > _FEW for cells in numbers):
        return first
    return np.where(_beyond_chance(samples, first), first, own)


def copied_from(held_out: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return which of `rows` are copies of a row that is held out."""
    first = _first_equal(both := np.concatenate([held_out, rows]))
    shared = first[len(held_out) :] < len(held_out)
    return shared & _beyond_chance(both, first)[len(held_out) :] if shared.any() else shared


def _first_equal(samples: np.ndarray) -> np.ndarray:
    # Adding 0 turns the -0.0 that rounding leaves into 0.0.
    return first_alike(hashlib.sha256(np.ascontiguousarray(s + 0).data).digest() for s in samples)


def _beyond_chance(rows: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Return which rows are ten times as common as independent columns would make them."""
    expected = np.full(len(rows), float(len(rows)))
    for cells in rows.T:
        _, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
        expected *= counts[places] / len(rows)
    return np.bincount(first)[first] > 10 * expected
