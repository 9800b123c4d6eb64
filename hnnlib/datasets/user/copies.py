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

    Rows of a few categories are alike by chance, and new rows will be like them too. So they count
    as copies only if there are ten times as many as independent columns would give.
    """
    first = first_alike(hashlib.sha256(np.ascontiguousarray(s).data).digest() for s in samples)
    own = np.arange(len(samples))
    if samples.ndim > 2 or (first == own).all():
        return first
    categories = {number for number, column in enumerate(columns) if column.values}
    expected = np.full(len(samples), float(len(samples)))
    for number, cells in enumerate(samples.T):
        _, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
        if len(counts) > _FEW and number not in categories:
            return first
        expected *= counts[places] / len(samples)
    return np.where(np.bincount(first)[first] > 10 * expected, first, own)
