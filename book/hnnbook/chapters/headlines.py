"""The front page's sentences on the smaller scales. Every figure comes from the records."""

from statistics import median

import pandas as pd

from hnnbook import published
from hnnbook.chapters import causes, hierarchies, overhead, speed, subtrees, sweep, tuned_tables
from hnnbook.evidence.caveats import TOLERANCE
from hnnbook.evidence.chapter import Parts
from hnnbook.evidence.paired import gaps, learner_gaps
from hnnbook.evidence.results import Results
from hnnbook.evidence.roles import best_fixed_c
from hnnbook.evidence.verdicts import judge, pooled
from hnnbook.studies import causes_study, plain_head_study
from hnnbook.studies.controls import LEARNERS
from hnnbook.studies.superclass_study import LEARNED


def by_cause(results: Results) -> str:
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


def as_printed(parts: Parts) -> str:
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


def without_clipping(every_task: Results) -> str:
    results = causes.on_long_tails(every_task)
    baseline, flat = (
        pooled(gaps(results, [(causes_study.PRINTED, other)]))
        for other in (plain_head_study.BASELINE, causes_study.FLAT_CONTROL)
    )
    return (
        f"Without clipping, on {len(results.tasks)} long tails, it gains {baseline:+z.2f} over the "
        f"paper's baseline and {flat:+z.2f} over SAM at c = 0."
    )


def on_hierarchies(superclasses: Results) -> str:
    images, nouns = (
        published.span([gain.mean() for gain in gains.values()], spec="+z.1f")
        for gains in (hierarchies.gains(superclasses, LEARNED), subtrees.by_dimension(LEARNED))
    )
    return (
        f"In few dimensions, a learned curvature adds {images} to a flat head on CIFAR-100's "
        f"frozen features. On WordNet's nouns, which were embedded in a ball, it adds {nouns} "
        "of F1."
    )


def against_sweeps(results: Results) -> str:
    return (
        f"On balanced data, one learned run came within {TOLERANCE} points of the best "
        f"fixed c, or above it, in {sweep.close_to_best(results)} of "
        f"{len(sweep.shortfalls(results))} comparisons. Never moving c did so in "
        f"{sweep.close_to_best(results, moved=False)}."
    )


def at_tuned_rates(tables: list[Results]) -> str:
    def tally(from_scratch: bool) -> str:
        found = (
            learner_gaps(t.from_scratch(from_scratch), "learned", best_fixed_c) for t in tables
        )
        means = pd.Series([mean for each in found for mean in each.mean(skipna=False)])
        return (
            f"{(means >= -TOLERANCE).sum()} of {len(means)} cases, with {means.min():+.1f} at worst"
        )

    return (
        "In the paper's four settings, with both heads and a rate for each arm, the learner did so "
        f"on frozen features in {tally(False)}, and on a small trained network in {tally(True)}."
    )


def cost() -> str:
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
