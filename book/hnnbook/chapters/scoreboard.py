"""Every chapter's claims on one page, and the findings that sum them up."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from statistics import fmean

from hnnbook.chapters import (
    causes,
    classification,
    clipping,
    curvature,
    few_shot,
    from_scratch,
    full_scale,
    headlines,
    hierarchies,
    long_tail,
    noisy_labels,
    overhead,
    plain_head,
    poster_claims,
    sensitivity,
    sharpness,
    subtrees,
    theorems,
)
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.results import Results
from hnnbook.evidence.verdicts import (
    LEVELS,
    NOT_TESTED,
    POOLING,
    Claim,
    Finding,
    claims_table,
)
from hnnbook.report.markup import Html, paragraph
from hnnbook.studies import sweeps_study
from hnnbook.studies.controls import LEARNERS

#: The chapters that compare runs of the paper's method, by their pages.
EXPERIMENTS = {
    "causes": causes,
    "plain_head": plain_head,
    "from_scratch": from_scratch,
    "hierarchies": hierarchies,
    "classification": classification,
    "sharpness": sharpness,
    "curvature": curvature,
    "long_tail": long_tail,
    "noisy_labels": noisy_labels,
    "few_shot": few_shot,
    "sensitivity": sensitivity,
}
TITLES = {
    "full_scale": "At the paper's scale",
    "causes": "The gain, split by cause",
    "plain_head": "The same, without clipping",
    "from_scratch": "The same, on a trained network",
    "hierarchies": "Real hierarchies",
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


@dataclass(frozen=True)
class Board:
    #: By page.
    claims: dict[str, list[Claim]]
    full_scale: Results
    causes: Parts
    plain_head: Results
    superclasses: Results
    sweeps: Results
    #: Tables 3, 4, 7 and 8.
    compared: list[Results]


def load(chapter: Chapter) -> Board:
    parts = {page: module.load(chapter) for page, module in EXPERIMENTS.items()}
    column = full_scale.load(chapter.results_dir)
    claims = {page: module.claims(parts[page]) for page, module in EXPERIMENTS.items()} | {
        "full_scale": full_scale.claims(column),
        "speed": overhead.claims(),
        "theory": theorems.claims(chapter),
        "clipping": poster_claims.claims(clipping.load(chapter)),
    }
    claims["hierarchies"] += subtrees.claims()
    pages = ("classification", "long_tail", "noisy_labels", "few_shot")
    compared = [parts[page]["arms"] for page in pages] + [parts["long_tail"]["scratch"]]
    sweeps = chapter.results(sweeps_study.arms())
    plain, superclasses = parts["plain_head"]["every task"], parts["hierarchies"]["heads"]
    return Board(claims, column, parts["causes"], plain, superclasses, sweeps, compared)


def tables(board: Board) -> Html:
    """A table a chapter, with those that came nearest to the paper's scale first."""
    shown = paragraph(POOLING, lead="How to read a figure.")
    for page in sorted(TITLES, key=lambda page: (page != "full_scale", _rank(board.claims[page]))):
        title, claims = TITLES[page], board.claims[page]
        start = claims[0].anchor if claims[0].theorem else "verdicts"
        heading = f'<p class="rubric"><a href="{page}.html#{start}">{escape(title)}</a></p>\n'
        tested = " and ".join(dict.fromkeys(LEVELS[c.level].lower() for c in _tested(claims)))
        caption = f"Tested on: {tested}." if tested else "No run is recorded."
        shown += Html(heading, title) + claims_table(claims, f"{page}.html", caption=caption)
    return shown


def _tested(claims: Iterable[Claim]) -> list[Claim]:
    return [claim for claim in claims if any(found != NOT_TESTED for found in claim.findings)]


def _rank(claims: Iterable[Claim]) -> float:
    """The mean place of the claims' scales among `LEVELS`."""
    return fmean([list(LEVELS).index(claim.level) for claim in _tested(claims)] or [len(LEVELS)])


def findings(board: Board) -> list[str]:
    """Sentences whose every number and name comes from the records."""
    return [
        _at_full_scale(board.full_scale),
        headlines.by_cause(board.causes["walk"]),
        f"{headlines.as_printed(board.causes)} {headlines.without_clipping(board.plain_head)}",
        headlines.on_hierarchies(board.superclasses),
        f"{headlines.against_sweeps(board.sweeps)} {headlines.at_tuned_rates(board.compared)}",
        headlines.cost(),
    ]


def tallies(board: Board) -> list[str]:
    """The verdicts, counted at each scale."""
    return [_own_claims(board), _poster_and_theorems(board)]


def _at_full_scale(results: Results) -> str:
    return " ".join(
        [
            "One task has the paper's own scale: ResNet-32 with DRW on CIFAR-100-LT.",
            *full_scale.recipe_check(results),
            *full_scale.clipped_scores(results),
            full_scale.gains_over_sgd(results),
            *full_scale.collapses(results),
            *full_scale.learning_gain(results),
        ]
    )


def _own_claims(board: Board) -> str:
    claims = (claim for page in board.claims.values() for claim in page)
    own = [claim for claim in claims if len(claim.findings) > 1 and not claim.is_control]
    network, features = (
        _tally(claim.verdicts[LEARNERS.index("learned")] for claim in own if claim.level == level)
        for level in ("network", "features")
    )
    return (
        f"With hnnlib's learner, the paper's claims on small trained networks are: {network}. On "
        f"frozen features they are: {features}."
    )


def _poster_and_theorems(board: Board) -> str:
    own = (claim for claim in board.claims["clipping"] if not claim.is_control)
    poster = (claim.verdicts[0] for claim in own if claim.level == "network")
    theory = board.claims["theory"]
    failed = [str(c.theorem) for c in theory if c.findings[0].verdict == "does not hold"]
    return (
        f"The clipping poster's claims on a small trained network are: {_tally(poster)}. Of the "
        f"paper's {len(theory)} theorems, {len(failed)} ({', '.join(failed) or 'none'}) need a "
        "narrower region or a small repair."
    )


def _tally(found: Iterable[Finding]) -> str:
    """Of those that were tested."""
    counts = Counter(finding.verdict.removesuffix(" at this scale") for finding in found)
    words = {"no verdict": "with no verdict"}
    order = ("holds", "does not hold", "inconclusive", "seen", "not seen", "no verdict")
    parts = [f"{counts[name]} {words.get(name, name)}" for name in order if counts[name]]
    return ", ".join(parts) or "none tested"
