"""Comparing two methods, paired by seed. Every gain in the book comes from `compare`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hnnbook.report.intervals import Interval, mean_interval
from hnnbook.tables import wide

#: The least difference that matters, in points of accuracy and as a ratio.
LEAST_POINTS, LEAST_RATIO = 0.5, 1.05


@dataclass(frozen=True)
class Chosen:
    """In each case, the method with the best validation accuracy among those that start so."""

    start: str | tuple[str, ...]
    #: What a table calls it.
    name: str
    worst: bool = False

    def __str__(self) -> str:
        return self.name


Method = str | Chosen
BEST_FIXED_C = Chosen("c = ", "the best fixed c")
#: For each head: the paper's own comparison, and then those with our two controls.
CONTROL_PAIRS = [
    (f"Ours+{head}", rival)
    for head in ("HNNs", "C-HNNs")
    for rival in (head, f"SAM+{head}", f"SAM+flat {head}")
]


@dataclass(frozen=True)
class Comparison:
    """A difference with its 95% interval over seeds. For a ratio, both are of its logarithm."""

    interval: Interval | None
    is_ratio: bool = False
    #: The cases that were left out, because one of their runs diverged or failed.
    lost: int = 0

    @property
    def mean(self) -> float:
        if self.interval is None:
            return math.nan
        return math.exp(self.interval.mean) if self.is_ratio else self.interval.mean

    def verdict(self, claimed: int = 1) -> str:
        """Judge the claim that the difference is positive (1), negative (-1) or negligible (0)."""
        if self.interval is None:
            return "unclear" if self.lost else "not tested"
        least = math.log(LEAST_RATIO) if self.is_ratio else LEAST_POINTS
        low, high = sorted(end * (claimed or 1) for end in (self.interval.low, self.interval.high))
        if claimed:
            agrees, disagrees = low > 0 and high >= least, high < least
        else:
            agrees, disagrees = -least < low and high < least, low > least or high < -least
        return "disagrees" if disagrees else "agrees" if agrees and not self.lost else "unclear"

    def __str__(self) -> str:
        note = f", without {self.lost} lost" if self.lost else ""
        if self.interval is None:
            return "runs were lost" if self.lost else "not yet run"
        if not self.is_ratio:
            return f"{self.interval:+z.2f}{note}"
        low, high = np.exp(np.clip([self.interval.low, self.interval.high], -30, 30))
        spread = f" ({_factor(low)} to {_factor(high)})" if self.interval.n > 1 else ""
        return f"{_factor(self.mean)} times{spread}{note}"


def compare(
    runs: pd.DataFrame,
    first: Method | Sequence[Method],
    second: Method | Sequence[Method],
    metric: str = "accuracy",
    *,
    ratio: bool = False,
) -> Comparison:
    """Return `first` minus `second`, or their ratio, with an interval over the seeds.

    Each seed's difference is averaged over the cases, which are the tasks and the points of their
    grid. Given two lists of methods, it is also averaged over their pairs. While runs are missing,
    it takes the cases that have begun and the seeds that all of those have finished.
    """
    pairs = zip(*(m if isinstance(m, list | tuple) else [m] for m in (first, second)), strict=True)
    differences, lost = [], 0
    for pair in pairs:
        for _, case in runs.groupby("case", sort=False):
            sides = [_rows(case, method).set_index("seed") for method in pair]
            if any(side.status.isin(["diverged", "failed"]).any() for side in sides):
                lost += 1
                continue
            a, b = (side.reindex(columns=[metric])[metric].astype(float) for side in sides)
            difference = (a[a > 0] / b[b > 0]).map(math.log) if ratio else a - b
            differences += [difference] if difference.notna().any() else []
    by_seed = pd.concat(differences, axis="columns").dropna() if differences else pd.DataFrame()
    return Comparison(mean_interval(by_seed.mean(axis=1)) if len(by_seed) else None, ratio, lost)


def gains(
    runs: pd.DataFrame,
    pairs: Iterable[tuple[Method, Method]],
    metric: str = "accuracy",
    *,
    by: str = "scale",
    ratio: bool = False,
) -> pd.DataFrame:
    """Return a table of `compare`, with a row for each pair and a column for each value of `by`."""
    cells = {
        (f"{first} over {second}", key): str(compare(part, first, second, metric, ratio=ratio))
        for first, second in pairs
        for key, part in runs.groupby(by, sort=False)
        if isinstance(first, Chosen) or part.method.eq(first).any()
    }
    index = pd.MultiIndex.from_tuples(list(cells), names=["pair", by])
    return wide(pd.Series(list(cells.values()), index, dtype=object), by)


def _factor(value: float) -> str:
    return f"{value:.2f}" if value > 0.05 else np.format_float_positional(value, 1, False, False)


def _rows(case: pd.DataFrame, method: Method) -> pd.DataFrame:
    if isinstance(method, str):
        return case[case.method == method]
    choices = case[case.method.str.startswith(method.start)]
    # Every class counts the same, where the record has that.
    scores = choices.reindex(columns=["val_balanced_accuracy"]).iloc[:, 0]
    scores = scores.fillna(choices.val_accuracy).mask(choices.status == "diverged", -math.inf)
    # While runs are missing, choose on the seeds that most methods have, and not on a lucky one.
    by_seed = scores.groupby([choices.seed, choices.method]).mean().unstack()
    finished = by_seed.count(axis="columns")
    means = by_seed[finished == finished.max()].mean(skipna=False)
    means = means.reindex(choices.method.unique()).dropna()
    if len(means) < 2:  # one method alone would be both the best and the worst
        return choices[:0]
    return choices[choices.method == (means.idxmin() if method.worst else means.idxmax())]
