"""The rule that judges a claim from paired differences."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

import pandas as pd

from hnnbook.report.intervals import Interval, mean_interval
from hnnbook.report.markup import Cell

Verdict = Literal[
    "holds",
    "does not hold",
    "inconclusive",
    "seen at this scale",
    "not seen at this scale",
    "no verdict",
    "not tested at this scale",
]
#: What a claim was tested on.
Level = Literal["paper", "network", "features", "timing", "arithmetic"]
LEVELS: dict[Level, str] = {
    "paper": "The paper's scale",
    "network": "A small trained network",
    "features": "Frozen features",
    "timing": "Timing on a CPU",
    "arithmetic": "Arithmetic",
}


@dataclass(frozen=True)
class Case:
    """One of the comparisons that a finding pools. It names a column of differences by seed."""

    task: str
    #: Which of the task's comparisons it is.
    part: str = ""
    #: The arms that were compared, each of which leads to its runs.
    arms: tuple[Cell, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.task, self.part)))


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    figure: str = ""
    #: What it was judged from: a row a seed, and a column a case.
    gaps: pd.DataFrame | None = field(default=None, compare=False, repr=False)
    #: None if the gaps are logs of a factor of reduction.
    unit: str | None = field(default="points", compare=False, repr=False)
    #: Whether the arms' training accuracies were near one another.
    fitted_alike: bool = field(default=True, compare=False, repr=False)

    def withheld(self, *remarks: str) -> "Finding":
        """The figure, with no verdict."""
        return self if self == NOT_TESTED else replace(self, verdict="no verdict").noting(*remarks)

    def noting(self, *remarks: str) -> "Finding":
        return replace(self, figure=". ".join(filter(None, (self.figure, *remarks))))

    def at(self, level: Level) -> "Finding":
        """In the words that such evidence allows.

        >>> Finding("does not hold", "-1 ± 0.5").at("features")
        Finding(verdict='not seen at this scale', figure='-1 ± 0.5. The evidence is against it')
        """
        if level in ("paper", "arithmetic"):
            return self
        if self.verdict == "holds":
            return replace(self, verdict="seen at this scale")
        if self.verdict not in ("does not hold", "inconclusive"):
            return self
        against = "The evidence is against it" if self.verdict == "does not hold" else ""
        return replace(self, verdict="not seen at this scale").noting(against)


NOT_TESTED = Finding("not tested at this scale")


def pooled(gaps: pd.DataFrame) -> Interval | None:
    """The interval over seeds (rows) of the mean over cases (columns) that lost no run.

    Cases share their seeds and often their images, so they do not count as further samples.
    """
    whole = gaps.dropna(axis="columns")
    return None if whole.empty else mean_interval(whole.mean(axis="columns"))


def judge(gaps: pd.DataFrame, unit: str | None = "points", above: float = 0.0) -> Finding:
    """The claim that `gaps` are `above` 0. With no `unit`, they are logs of a factor of reduction.

    >>> judge(pd.DataFrame({"birds": [1.0, 1.2, 0.8]}))
    Finding(verdict='holds', figure='+1.00 ± 0.50 points')
    >>> [judge(pd.DataFrame({"birds": [1.0, 1.2, 0.8]}), above=x).verdict for x in (0.4, 0.6, 1.6)]
    ['holds', 'inconclusive', 'does not hold']
    """
    interval = pooled(gaps)
    if interval is None:
        lost = Finding("no verdict", "could not be measured", gaps, unit)
        return lost if gaps.size else NOT_TESTED
    figure = f"{interval_text(interval, unit)} {unit or ''}".strip()
    if interval.n == 1:
        return Finding("no verdict", f"{figure}, from one seed", gaps, unit)
    verdict = _verdict(gaps, interval.low > above, interval.high < above)
    return Finding(verdict, figure + _by_case(gaps - above), gaps, unit)


def judge_same(gaps: pd.DataFrame, tolerance: float) -> Finding:
    """The claim that `gaps` are within `tolerance` points of 0. A wide interval shows nothing."""
    interval = pooled(gaps)
    if interval is None or interval.n == 1:
        return judge(gaps)
    inside = -tolerance < interval.low and interval.high < tolerance
    outside = interval.low > tolerance or interval.high < -tolerance
    return Finding(_verdict(gaps, inside, outside), f"{interval:+z.2f} points", gaps)


def _verdict(gaps: pd.DataFrame, confirmed: bool, refuted: bool) -> Verdict:
    if refuted:
        return "does not hold"
    if not confirmed:
        return "inconclusive"
    return "holds" if gaps.notna().all(axis=None) else "no verdict"


def interval_text(interval: Interval, unit: str | None) -> str:
    """A difference and its margin, or with no `unit` a ratio and its ends."""
    if unit is not None:
        return f"{interval:+z.2f}"
    mean = f"{math.exp(-interval.mean):.3g} times"
    if not interval.margin < math.log(1e6):
        return mean
    return f"{mean} ({math.exp(-interval.high):.3g} to {math.exp(-interval.low):.3g})"


def _by_case(gaps: pd.DataFrame) -> str:
    """How the cases fare by their own intervals, which are wider than their mean's."""
    if len(gaps.columns) == 1:
        return ""
    signs = Counter(
        mean_interval(values).sign if values.notna().all() else None for _, values in gaps.items()
    )
    words = {1: "for", -1: "against", 0: "too noisy to tell", None: "not measured"}
    singly = ", ".join(f"{signs[sign]} {word}" for sign, word in words.items() if signs[sign])
    pooled_cases = len(gaps.columns) - signs[None]
    return f", as the mean of {pooled_cases} case{'s' * (pooled_cases > 1)}. Singly: {singly}"
