"""Claims, and the rule that judges each of them from paired differences."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Literal

import pandas as pd

from hnnlib.report.intervals import Interval, mean_interval
from hnnlib.report.markup import Html

Verdict = Literal["holds", "does not hold", "inconclusive", "not tested at this scale"]
#: The order of a claim's two findings, if it is about the paper's method.
LEARNER_NAMES = ("The printed algorithm", "hnnlib's learner")


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    figure: str = ""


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
        return Finding("inconclusive", "could not be measured") if gaps.size else NOT_TESTED
    figure = _as_ratio(interval) if unit is None else f"{interval:+z.2f} {unit}".strip()
    verdict = _verdict(gaps, interval.sign > 0, interval.sign < 0)
    return Finding(verdict, figure + _by_case(gaps))


def judge_same(gaps: pd.DataFrame, tolerance: float) -> Finding:
    """The claim that `gaps` are within `tolerance` points of 0. A wide interval shows nothing."""
    interval = pooled(gaps)
    if interval is None:
        return judge(gaps)
    inside = -tolerance < interval.low and interval.high < tolerance
    outside = interval.low > tolerance or interval.high < -tolerance
    return Finding(_verdict(gaps, inside, outside), f"{interval:+z.2f} points")


def _verdict(gaps: pd.DataFrame, confirmed: bool, refuted: bool) -> Verdict:
    if refuted:
        return "does not hold"
    return "holds" if confirmed and gaps.notna().all(axis=None) else "inconclusive"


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
        for label, finding in zip(labels, claim.findings, strict=True)
    )
    return (
        f"<tr><td>{escape(claim.statement)} ({source})<small>{escape(claim.scale)}</small></td>"
        f'<td data-label="Published" class="hnn-published">{escape(claim.published)}</td>'
        f"{findings}</tr>\n"
    )


def _line(claim: Claim) -> str:
    findings = (f"{finding.verdict}: {finding.figure}".rstrip(": ") for finding in claim.findings)
    return " | ".join([f"{claim.statement} ({claim.source})", claim.published, *findings])
