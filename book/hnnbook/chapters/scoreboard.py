"""Every chapter's claims on one page, and the findings that sum them up."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from statistics import fmean, median

import pandas as pd

from hnnbook import published
from hnnbook.chapters import (
    causes,
    classification,
    clipping,
    curvature,
    few_shot,
    full_scale,
    hierarchies,
    long_tail,
    noisy_labels,
    overhead,
    poster_claims,
    sensitivity,
    sharpness,
    speed,
    subtrees,
    sweep,
    theorems,
    tuned_tables,
)
from hnnbook.evidence.caveats import TOLERANCE
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.paired import gaps, learner_gaps
from hnnbook.evidence.results import Results
from hnnbook.evidence.roles import best_fixed_c
from hnnbook.evidence.verdicts import (
    LEVELS,
    NOT_TESTED,
    POOLING,
    Claim,
    Finding,
    claims_table,
    judge,
    pooled,
)
from hnnbook.report.markup import Html, paragraph
from hnnbook.studies import causes_study, sweeps_study
from hnnbook.studies.controls import LEARNERS
from hnnbook.studies.superclass_study import LEARNED

#: The chapters that compare runs of the paper's method, by their pages.
EXPERIMENTS = {
    "causes": causes,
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
    superclasses: Results
    sweeps: Results
    #: The wide comparisons on long tails, noisy labels and few-shot tasks.
    harder: list[Results]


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
    harder = [parts[page]["arms"] for page in ("long_tail", "noisy_labels", "few_shot")]
    sweeps = chapter.results(sweeps_study.arms())
    return Board(claims, column, parts["causes"], parts["hierarchies"]["heads"], sweeps, harder)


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
        _at_full_scale(board),
        _by_cause(board.causes["walk"]),
        _as_printed(board.causes),
        _on_hierarchies(board.superclasses),
        f"{_against_sweeps(board.sweeps)} {_on_harder_data(board.harder)} "
        + _at_its_own_rate(board.causes["every task"]),
        _cost(),
    ]


def tallies(board: Board) -> list[str]:
    """The verdicts, counted at each scale."""
    return [_own_claims(board), _poster_and_theorems(board)]


def _at_full_scale(board: Board) -> str:
    own = (claim.verdicts[0] for claim in board.claims["full_scale"] if not claim.is_control)
    judged = [found for found in own if found != NOT_TESTED and found.verdict != "no verdict"]
    return " ".join(
        [
            "One task has the paper's own scale: ResNet-32 with DRW on CIFAR-100-LT.",
            *full_scale.recipe_check(board.full_scale),
            *full_scale.clipped_scores(board.full_scale),
            f"The paper's claims there are: {_tally(judged)}."
            if judged
            else "A verdict needs several seeds, so nothing here shows that one of the paper's "
            "experimental claims holds or does not.",
        ]
    )


def _by_cause(results: Results) -> str:
    means: dict[str, list[float]] = {}
    for task in results.tasks:
        for name, gains in causes.steps(results, task):
            means.setdefault(name, []).append(gains.mean())
    sam, fixed, learned = (
        f"{published.span(means[name], spec='+z.1f')} (median {median(means[name]):+z.1f})"
        for name in (causes_study.FLAT_CONTROL, causes_study.NEVER_MOVED, causes_study.LEARNED)
    )
    return (
        f"On frozen features, with a learning rate tuned for every arm, SAM adds {sam} to a flat "
        f"clipped head over {len(results.tasks)} tasks. A fixed curvature then adds {fixed}, and "
        f"learning it {learned}."
    )


def _as_printed(parts: Parts) -> str:
    tails = causes.on_long_tails(parts["every task"])
    baseline, sam, best = (
        pooled(gaps(tails, [(causes_study.PRINTED, other)]))
        for other in (causes_study.BASELINE, causes_study.NEVER_MOVED, tuned_tables.BEST_FIXED_C)
    )
    trials = tuned_tables.by_constants(parts["constants"], parts["walk"], causes_study.BASELINE)
    wins = sum(judge(gain.to_frame()).verdict == "holds" for gain in trials)
    return (
        f"On {len(tails.tasks)} long tails of those features, the printed algorithm gains "
        f"{baseline:+z.2f} points over the paper's baseline, {sam:+z.2f} over SAM at c = 1 and "
        f"{best:+z.2f} over SAM at the best of c = 0, 1 and 2. Its open constants were tuned on "
        "one task of each data set, where at SAM's rate it clearly beats the baseline in "
        f"{wins} of our {len(trials)} trials of them."
    )


def _on_hierarchies(superclasses: Results) -> str:
    images, nouns = (
        published.span([gain.mean() for gain in gains.values()], spec="+z.1f")
        for gains in (hierarchies.gains(superclasses, LEARNED), subtrees.by_dimension(LEARNED))
    )
    return (
        f"In few dimensions, a learned curvature adds {images} to a flat head on CIFAR-100's "
        f"frozen features. On WordNet's nouns, which were embedded in a ball, it adds {nouns} "
        "of F1."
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


def _against_sweeps(results: Results) -> str:
    return (
        f"On balanced data, one learned run came within {TOLERANCE} points of the best "
        f"fixed c, or above it, in {sweep.close_to_best(results)} of "
        f"{len(sweep.shortfalls(results))} comparisons. Never moving c did so in "
        f"{sweep.close_to_best(results, moved=False)}."
    )


def _on_harder_data(settings: list[Results]) -> str:
    found = (learner_gaps(each, "learned", best_fixed_c) for each in settings)
    means = pd.concat(gap.mean(skipna=False) for gap in found).dropna()
    return (
        f"On long tails, noisy labels and few-shot tasks, at one rate for each head, the learner "
        f"did so in {(means >= -TOLERANCE).sum()} of {len(means)}. Its worst case was "
        f"{means.min():+.1f} points."
    )


def _at_its_own_rate(results: Results) -> str:
    gains = gaps(results, [(causes_study.LEARNED, tuned_tables.BEST_FIXED_C)]).mean(skipna=False)
    return (
        f"With a rate for each arm and two or three fixed c, it did so on "
        f"{(gains >= -TOLERANCE).sum()} of {len(gains)} tasks, with {gains.min():+.1f} at worst."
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
