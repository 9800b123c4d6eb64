"""The numbers that programs write where they have no data, in tables and in arrays."""

import numpy as np

#: From here on lie netCDF's 9.97e36 and float32's largest number.
HUGE = np.float64(9e36)
NINES = (-999, -999.9, -999.99, -9999, -9999.9, -99999, -999999)


def is_mark(values: np.ndarray, mark: float) -> np.ndarray:
    """Return which values are the mark, though a file may have rounded them to float32."""
    if abs(mark) > HUGE:
        return abs(values) > HUGE
    return (values == mark) | (values == np.float32(mark))


def likely_mark(cells: np.ndarray) -> int | None:
    """Return the position of a number such as -999 or 1e20 that lies far beyond all the others."""
    values = np.unique(cells[~np.isnan(cells)])
    if len(values) < 2:
        return None
    for end, next_one in (values[:2], values[::-1][:2]):
        is_nines = any(is_mark(end, mark) for mark in NINES) and end < 10 * min(next_one, 0)
        if is_nines or abs(end) >= max(1e19, 1e9 * abs(next_one or end)):
            return int((cells == end).argmax())
    return None
