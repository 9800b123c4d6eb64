"""Claims, and the rule that judges each of them from paired differences."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from html import escape
from typing import Literal

import pandas as pd

from hnnbook.report.intervals import Interval, mean_interval
from hnnbook.report.markup import Html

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
#: The order of a claim's two findings, if it is about the paper's method.
LEARNER_NAMES = ("Eq. 144, under Adam", "hnnlib's learner")


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    figure: str = ""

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


@dataclass(frozen=True)
class Claim:
    statement: str
    source: str
    published: str
    #: What we tested it on.
    scale: str
    #: One for each of `LEARNER_NAMES`, or a single one.
    findings: tuple[Finding, ...]
    #: Whether the comparison is ours, and not one that the paper makes.
    is_control: bool = False
    #: Its number, if it is a theorem.
    theorem: int | None = None
    level: Level = "features"

    @property
    def verdicts(self) -> tuple[Finding, ...]:
        """The findings as they are shown and counted."""
        return tuple(finding.at(self.level) for finding in self.findings)


def pooled(gaps: pd.DataFrame) -> Interval | None:
    """The interval over seeds (rows) of the mean over cases (columns) that lost no run.

    Cases share their seeds and often their images, so they do not count as further samples.
    """
    whole = gaps.dropna(axis="columns")
    return None if whole.empty else mean_interval(whole.mean(axis="columns"))


def judge(gaps: pd.DataFrame, unit: str | None = "points") -> Finding:
    """The claim that `gaps` are above 0. With no `unit`, they are logs of a factor of reduction.

    >>> judge(pd.DataFrame({"birds": [1.0, 1.2, 0.8]}))
    Finding(verdict='holds', figure='+1.00 ± 0.50 points')
    """
    interval = pooled(gaps)
    if interval is None:
        return Finding("no verdict", "could not be measured") if gaps.size else NOT_TESTED
    figure = _as_ratio(interval) if unit is None else f"{interval:+z.2f} {unit}".strip()
    if interval.n == 1:
        return Finding("no verdict", f"{figure}, from one seed")
    verdict = _verdict(gaps, interval.sign > 0, interval.sign < 0)
    return Finding(verdict, figure + _by_case(gaps))


def judge_same(gaps: pd.DataFrame, tolerance: float) -> Finding:
    """The claim that `gaps` are within `tolerance` points of 0. A wide interval shows nothing."""
    interval = pooled(gaps)
    if interval is None or interval.n == 1:
        return judge(gaps)
    inside = -tolerance < interval.low and interval.high < tolerance
    outside = interval.low > tolerance or interval.high < -tolerance
    return Finding(_verdict(gaps, inside, outside), f"{interval:+z.2f} points")


def _verdict(gaps: pd.DataFrame, confirmed: bool, refuted: bool) -> Verdict:
    if refuted:
        return "does not hold"
    if not confirmed:
        return "inconclusive"
    return "holds" if gaps.notna().all(axis=None) else "no verdict"


def _as_ratio(interval: Interval) -> str:
    mean = f"{math.exp(-interval.mean):.3g} times"
    if not interval.margin < math.log(1e6):
        return mean
    return f"{mean} ({math.exp(-interval.high):.3g} to {math.exp(-interval.low):.3g})"


def _by_case(gaps: pd.DataFrame) -> str:
    if len(gaps.columns) == 1:
        return ""
    signs = [mean_interval(values).sign for _, values in gaps.dropna(axis="columns").items()]
    lost = len(gaps.columns) - len(signs)
    return f". Of {len(gaps.columns)} cases, {signs.count(1)} for and {signs.count(-1)} against" + (
        f", and {lost} could not be measured" if lost else ""
    )


def claims_table(claims: Iterable[Claim], link: str | None = None) -> Html:
    """A row for each claim, which a phone shows as a card. Its source leads to `link`."""
    claims = list(claims)
    headings = LEARNER_NAMES if any(len(c.findings) > 1 for c in claims) else ("Measured here",)
    head = "".join(f"<th>{escape(name)}</th>" for name in ("Claim", "Published", *headings))
    rows = "".join(_row(claim, len(headings), link) for claim in claims)
    markup = f'<table class="hnn-claims">\n<thead><tr>{head}</tr></thead>\n<tbody>\n{rows}'
    return Html(f"{markup}</tbody></table>\n", "\n".join(map(_line, claims)))


def _row(claim: Claim, columns: int, link: str | None) -> str:
    source = escape(claim.source)
    source = source if link is None else f'<a href="{escape(link)}">{source}</a>'
    labels = LEARNER_NAMES if len(claim.findings) > 1 else ("Measured here",)
    findings = "".join(
        f'<td data-label="{escape(label)}" colspan="{columns // len(labels)}">'
        f'<strong data-verdict="{finding.verdict}">{finding.verdict}</strong><br>'
        f"{escape(finding.figure)}</td>"
        for label, finding in zip(labels, claim.verdicts, strict=True)
    )
    tested = any(finding != NOT_TESTED for finding in claim.findings)
    scale = f"<b>{LEVELS[claim.level]}.</b> " * tested + escape(claim.scale)
    return (
        f"<tr><td>{escape(claim.statement)} ({source})<small>{scale}</small></td>"
        f'<td data-label="Published" class="hnn-published">{escape(claim.published)}</td>'
        f"{findings}</tr>\n"
    )


def _line(claim: Claim) -> str:
    findings = (f"{finding.verdict}: {finding.figure}".rstrip(": ") for finding in claim.verdicts)
    return " | ".join([f"{claim.statement} ({claim.source})", claim.published, *findings])
