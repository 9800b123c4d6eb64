"""Every chapter's claims on one page, and the findings that sum them up."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import get_args

from hnnbook import published
from hnnbook.chapters import (
    classification,
    clipping,
    curvature,
    few_shot,
    long_tail,
    noisy_labels,
    overhead,
    poster_claims,
    sensitivity,
    sharpness,
    speed,
    sweep,
    theorems,
)
from hnnbook.evidence import comparison, contrasts
from hnnbook.evidence.chapter import Chapter
from hnnbook.evidence.results import Results
from hnnbook.evidence.verdicts import Claim, Finding, Verdict, claims_table
from hnnbook.studies import sweeps_study
from hnnbook.studies.controls import LEARNERS
from hnnlib.report.markup import Html

#: The chapters that compare runs of the paper's method, by their pages.
EXPERIMENTS = {
    "classification": classification,
    "sharpness": sharpness,
    "curvature": curvature,
    "long_tail": long_tail,
    "noisy_labels": noisy_labels,
    "few_shot": few_shot,
    "sensitivity": sensitivity,
}
TITLES = {
    "classification": "Classification",
    "sharpness": "Sharpness",
    "curvature": "Fixed curvatures",
    "long_tail": "Long tails",
    "noisy_labels": "Noisy labels",
    "few_shot": "Few-shot learning",
    "sensitivity": "Sensitivity",
    "speed": "Cost",
    "theory": "Theorems",
    "clipping": "Guo et al.'s poster",
}
_SETTINGS = ("classification", "long_tail", "noisy_labels", "few_shot")


@dataclass(frozen=True)
class Board:
    #: By page.
    claims: dict[str, list[Claim]]
    #: The comparisons of the paper's four settings.
    settings: list[Results]
    sweeps: Results


def load(chapter: Chapter) -> Board:
    parts = {page: module.load(chapter) for page, module in EXPERIMENTS.items()}
    claims = {page: module.claims(parts[page]) for page, module in EXPERIMENTS.items()} | {
        "speed": overhead.claims(),
        "theory": theorems.claims(chapter),
        "clipping": poster_claims.claims(clipping.load(chapter)),
    }
    settings = [parts[page]["arms"].nearest_the_paper() for page in _SETTINGS]
    return Board(claims, settings, chapter.results(sweeps_study.arms()))


def tables(board: Board) -> Html:
    shown = Html()
    for page, title in TITLES.items():
        heading = f'<p class="rubric"><a href="{page}.html">{escape(title)}</a></p>\n'
        shown += Html(heading, title) + claims_table(board.claims[page], f"{page}.html")
    return shown


def findings(board: Board) -> list[str]:
    """Five sentences, whose every number and name comes from the records."""
    about_method = [c for claims in board.claims.values() for c in claims if len(c.findings) > 1]
    own = [claim for claim in about_method if not claim.is_control]
    printed, ours = (_tally(claim.findings[index] for claim in own) for index in (0, 1))
    failed = [str(c.theorem) for c in board.claims["theory"] if _fails(c)]
    return [
        f"Of the paper's claims about its method that we could test, {printed} for the algorithm "
        f"as printed, while {ours} for hnnlib's corrected learner.",
        f"In the paper's {len(board.settings)} settings, hnnlib's learner "
        f"{_record(board, comparison.same_head)} against its head with plain SGD, which is the "
        f"paper's comparison, and {_record(board, comparison.best_fixed_c)} against SAM at the "
        "best fixed c.",
        _against_sweeps(board.sweeps),
        f"Of the clipping poster's claims, "
        f"{_tally(claim.findings[0] for claim in board.claims['clipping'])}, and of the paper's "
        f"{len(board.claims['theory'])} theorems, {len(failed)} fail as printed "
        f"({', '.join(failed) or 'none'}).",
        _cost(),
    ]


def _fails(claim: Claim) -> bool:
    return claim.findings[0].verdict == "does not hold"


def _tally(found: Iterable[Finding]) -> str:
    counts = Counter(finding.verdict for finding in found)
    holds, fails, open_, _ = (counts[verdict] for verdict in get_args(Verdict))
    return (
        f"{holds} {'holds' if holds == 1 else 'hold'}, {fails} {'does' if fails == 1 else 'do'} "
        f"not and {open_} {'is' if open_ == 1 else 'are'} inconclusive"
    )


def _record(board: Board, reference: comparison.Reference) -> str:
    index = LEARNERS.index("learned")
    found = [comparison.findings(each, reference)[index].verdict for each in board.settings]
    return f"clearly won {found.count('holds')} and lost {found.count('does not hold')}"


def _against_sweeps(results: Results) -> str:
    gaps = list(sweep.shortfalls(results).values())
    close = sum(not contrasts.trails(gap) for gap in gaps)
    return (
        f"As a substitute for a sweep, one learned run came within {contrasts.TOLERANCE} points of "
        f"the best fixed c, or above it, in {close} of {len(gaps)} comparisons on balanced data."
    )


def _cost() -> str:
    results = speed.read_benchmark("overhead")["results"]
    printed, ours = (
        published.span(overhead.ratios(results, "seconds", method).mean(), "times", ".1f")
        for method in LEARNERS
    )
    claimed = published.span(overhead.published_ratios("seconds"), "times", ".1f")
    return (
        f"A training step takes {printed} as long as plain SGD's with the printed algorithm and "
        f"{ours} with hnnlib's, on a CPU, where the paper reports {claimed}."
    )
