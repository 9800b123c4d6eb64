"""Confidence intervals, all at 95%."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_QUANTILE = 0.975


class Interval(NamedTuple):
    """An estimate from `n` observations, and its 95% interval. It formats as `mean ± margin`."""

    mean: float
    low: float
    high: float
    n: int

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2

    @property
    def sign(self) -> int:
        """1 if the whole interval is above zero, −1 if it is below, and otherwise 0."""
        return int(self.low > 0) - int(self.high < 0)

    def __format__(self, spec: str) -> str:
        spec = spec or ".2f"
        margin = f" ± {self.margin:{spec.lstrip('+')}}" if math.isfinite(self.margin) else ""
        return f"{self.mean:{spec}}{margin}"

    def __str__(self) -> str:
        return format(self)


def mean_interval(values: ArrayLike) -> Interval:
    """Student's interval, mean ± t·s/√n. One value gives an unbounded interval.

    >>> print(mean_interval([1.0, 2.0, 3.0]))
    2.00 ± 2.48
    """
    sample = np.asarray(values, dtype=float)
    if sample.ndim != 1 or not sample.size or not np.isfinite(sample).all():
        raise ValueError(
            f"An interval needs a list of finite numbers, not {sample.tolist()}. "
            "A run that diverged or failed has no result to average."
        )
    n, mean = sample.size, float(sample.mean())
    margin = math.inf if n == 1 else _students_t(n) * float(sample.std(ddof=1)) / math.sqrt(n)
    return Interval(mean, mean - margin, mean + margin, n)


@cache
def _students_t(n: int) -> float:
    return float(stats.t.ppf(_QUANTILE, n - 1))


def paired_interval(first: ArrayLike, second: ArrayLike) -> Interval:
    """Student's interval of first − second, whose entries are paired by position (by seed).

    >>> print(f"{paired_interval([71.0, 75.2, 73.1], [70.0, 74.0, 72.3]):+.2f}")
    +1.00 ± 0.50
    """
    a, b = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    if a.shape != b.shape:
        raise ValueError(f"Pairs need the same seeds on both sides, not {a.size} and {b.size}.")
    return mean_interval(a - b)
