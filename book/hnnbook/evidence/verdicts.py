"""Claims, and the table of their verdicts."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

import pandas as pd

from hnnbook.evidence.judging import (
    LEVELS,
    NOT_TESTED,
    Case,
    Finding,
    Level,
    Verdict,
    interval_text,
    judge,
    judge_same,
    pooled,
)
from hnnbook.report.intervals import mean_interval
from hnnbook.report.markup import Html, captioned, folded, slug, table

__all__ = [
    "LEARNER_NAMES",
    "LEVELS",
    "NOT_TESTED",
    "Claim",
    "Finding",
    "Level",
    "Verdict",
    "claims_table",
    "judge",
    "judge_same",
    "pooled",
]

#: The order of a claim's two findings, if it is about the paper's method.
LEARNER_NAMES = ("As printed", "hnnlib's learner")
#: How to read a verdict's figure.
POOLING = (
    "A figure is the mean over a claim's cases, such as its tasks and heads, with a 95% interval "
    "over the seeds. A mean is steadier than its cases, so it can be clear when none of them is."
)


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

    @property
    def anchor(self) -> str:
        """Its name in a link to its chapter."""
        return f"theorem-{self.theorem}" if self.theorem else f"claim-{slug(self.statement)}"


def claims_table(
    claims: Iterable[Claim], link: str | None = None, *, caption: str = f"Verdicts. {POOLING}"
) -> Html:
    """A row for each claim, which a phone shows as a card, and each verdict seed by seed.

    With `link`, the seeds are on that page, and each claim leads to its own row there.
    """
    claims = list(claims)
    headings = LEARNER_NAMES if any(len(c.findings) > 1 for c in claims) else ("Measured here",)
    head = "".join(
        f'<th scope="col">{escape(name)}</th>' for name in ("Claim", "Published", *headings)
    )
    rows = "".join(_row(claim, len(headings), link) for claim in claims)
    inside = f"<thead><tr>{head}</tr></thead>\n<tbody>\n{rows}</tbody>"
    markup = captioned(inside, caption, "verdicts" if link is None else "", "hnn-claims")
    if link is None and (seeds := sum(map(_seeds, claims), Html())).markup:
        markup += folded("Each verdict, seed by seed", seeds).markup
    return Html(markup, "\n".join(map(_line, claims)))


def _labelled(claim: Claim) -> list[tuple[str, Finding, str]]:
    """Each finding, with its heading and the anchor of its seeds."""
    labels = LEARNER_NAMES if len(claim.findings) > 1 else ("Measured here",)
    return [
        (label, finding, f"{claim.anchor}-seeds-{number}")
        for number, (label, finding) in enumerate(zip(labels, claim.verdicts, strict=True), 1)
    ]


def _row(claim: Claim, columns: int, link: str | None) -> str:
    page, source, anchor = escape(link or ""), escape(claim.source), claim.anchor
    if link is not None:
        source = f'<a href="{page}#{anchor}">{source}</a>'
        anchor = f"{slug(link.removesuffix('.html'))}-{anchor}"
    findings = "".join(
        f'<td data-label="{escape(label)}" colspan="{columns // len(claim.findings)}">'
        f'<strong data-verdict="{finding.verdict}">{finding.verdict}</strong><br>'
        + _figure(finding)
        + f'<a href="{page}#{seeds}">Seeds and runs</a>' * (finding.gaps is not None)
        + "</td>"
        for label, finding, seeds in _labelled(claim)
    )
    tested = any(finding != NOT_TESTED for finding in claim.findings)
    scale = f"<b>{LEVELS[claim.level]}.</b> " * tested + escape(claim.scale)
    return (
        f'<tr id="{anchor}"><th scope="row">{escape(claim.statement)} ({source})'
        f"<small>{scale}</small></th>"
        f'<td data-label="Published" class="hnn-published">{escape(claim.published)}</td>'
        f"{findings}</tr>\n"
    )


def _figure(finding: Finding) -> str:
    """Its remarks are in small print."""
    figure, _, remarks = escape(finding.figure).partition(". ")
    return f"{figure}<small>{remarks}{'.' * bool(remarks)}</small>"


def _seeds(claim: Claim) -> Html:
    shown = Html()
    for label, finding, anchor in _labelled(claim):
        if (gaps := finding.gaps) is None:
            continue
        lines = [_case(case, values, finding.unit) for case, values in gaps.items()]
        if len(whole := gaps.dropna(axis="columns").columns) > 1:
            lines.append(_case("Their mean", gaps[whole].mean(axis="columns"), finding.unit))
        kind = "ratio" if finding.unit is None else "difference" if finding.unit else "value"
        caption = f"{claim.statement}. {label}: the {kind} in each case. {claim.scale}"
        shown += table(pd.DataFrame(lines), caption=caption, anchor=anchor)
    return shown


def _case(case: object, values: pd.Series, unit: str | None) -> dict[str, object]:
    def text(some: pd.Series) -> str | None:
        if some.isna().any():
            return None
        return interval_text(mean_interval(some), unit).replace(" times", "")

    each = values.index.name or "Seed"
    return (
        {"Case": str(case)}
        | {f"{each} {seed}": text(values.iloc[[at]]) for at, seed in enumerate(values.index)}
        | {"Mean": text(values), "Runs": list(case.arms) if isinstance(case, Case) else []}
    )


def _line(claim: Claim) -> str:
    findings = (f"{finding.verdict}: {finding.figure}".rstrip(": ") for finding in claim.verdicts)
    return " | ".join([f"{claim.statement} ({claim.source})", claim.published, *findings])
