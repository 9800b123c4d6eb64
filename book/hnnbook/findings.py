"""What we found in the published runs: each page's opening sentences, with their numbers filled in.

Each comes with the condition under which the records support it. A test fails if they stop.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from hnnbook import published
from hnnbook.benchmark_records import curvature_runs
from hnnbook.causes import LEARNERS, step_gains
from hnnbook.chapter import Chapter
from hnnbook.claims import CLAIMS, Finding
from hnnbook.comparison import BEST_FIXED_C, LEAST_POINTS, compare
from hnnbook.run_table import PAPER_SCALE

SMALL, FROZEN = "a small network", "frozen features"


class Written(NamedTuple):
    #: The answer, which is set in bold.
    lead: str
    rest: str
    is_supported: bool


def _tested(chapter: Chapter, item: str, index: int = 0) -> Finding:
    return [claim for claim in CLAIMS if claim.item == item][index].test(chapter.runs(item))


def _at(chapter: Chapter, item: str, scale: str) -> pd.DataFrame:
    runs = chapter.runs(item)
    return runs[runs.scale == scale]


def _shows_no_gain(found: Finding, scale: str) -> bool:
    return found.scale == scale and found.verdict != "agrees"


def _negligible_on_frozen_features(*found: Finding) -> bool:
    return all(f.scale == FROZEN and f.comparison.verdict(0) == "agrees" for f in found)


def _sams_gain(chapter: Chapter) -> tuple[str, bool]:
    """At the paper's scale, where its own method has not been run yet."""
    runs = _at(chapter, "table4", PAPER_SCALE)
    gain = compare(runs, "SAM+C-HNNs", "C-HNNs")
    reported = published.gains(4, "Ours+C-HNNs", "C-HNNs")["CIFAR-100-LT", "ResNet32", 100, "DRW"]
    sentence = (
        f"On one long-tailed task at full scale, the paper reports a gain of {reported:.1f} "
        f"points, and SAM with a fixed c gains {gain.mean:.1f} in our runs."
    )
    is_untested = compare(runs, "Ours+C-HNNs", "C-HNNs").verdict() == "not tested"
    return sentence, gain.verdict() == "agrees" and gain.mean >= reported and is_untested


def index(chapter: Chapter) -> Written:
    sentence, holds = _sams_gain(chapter)
    found = [_tested(chapter, f"table{number}") for number in (3, 4, 7, 8)]
    ball = compare(curvature_runs("wordnet").query("dim == 2"), "c = 1", "c = 0", "score")
    return Written(
        "We find a gain of the paper's size, but SAM alone gives it.",
        f"{sentence} We have not yet run the paper's own method at that scale. In short runs of "
        "small models, it moves c little and adds no clear accuracy to SAM. A ball pays when the "
        "features hold a hierarchy: on WordNet in two dimensions, it adds "
        f"{ball.mean:.0f} points of F1.",
        holds
        and ball.verdict() == "agrees"
        and all(f.over_control and f.over_control.verdict() != "agrees" for f in found),
    )


def classification(chapter: Chapter) -> Written:
    found = _tested(chapter, "table3")
    return Written(
        "On our small models we see no such gain.",
        f"With a tiny ConvNet, the method changes accuracy by {found.comparison} points over its "
        f"baselines, and by {found.over_control} over SAM alone.",
        _shows_no_gain(found, SMALL),
    )


def sharpness(chapter: Chapter) -> Written:
    found, second = _tested(chapter, "figure2"), _tested(chapter, "figure3")
    controls = found.over_control, second.over_control
    fair = controls[0].mean if controls[0] else math.nan
    return Written(
        "On small networks, learning c does not flatten the minimum.",
        f"In Figure 2, the method's sharpness is {found.comparison.mean:.2f} times that of the "
        f"paper's SAM baseline, but {fair:.2f} times that of SAM with "
        "the same learning rate and starting c.",
        found.scale == SMALL and all(each and each.verdict(-1) != "agrees" for each in controls),
    )


def long_tail(chapter: Chapter) -> Written:
    (sentence, holds), found = _sams_gain(chapter), _tested(chapter, "table4")
    return Written(
        "We see a gain of the paper's size, but from SAM alone.",
        f"{sentence} We have run its own method only on small models, where it adds "
        f"{found.over_control} points to SAM with a tiny ConvNet.",
        holds and _shows_no_gain(found, SMALL),
    )


def noisy_labels(chapter: Chapter) -> Written:
    found = _tested(chapter, "table7")
    return Written(
        "On frozen features of CIFAR-100N we see no gain.",
        f"The method changes accuracy by {found.comparison} points. A head on frozen features "
        "memorises little, so this is a weak test.",
        _shows_no_gain(found, FROZEN),
    )


def few_shot(chapter: Chapter) -> Written:
    found, flatter = _tested(chapter, "table8"), _tested(chapter, "figure7")
    is_sams = flatter.over_control is not None and flatter.over_control.verdict(0) == "agrees"
    return Written(
        "On frozen features the loss is flatter, but accuracy does not rise.",
        f"The method changes it by {found.comparison} points, and SAM alone is just as flat. These "
        "features have seen ImageNet, so our accuracies do not compare with the published ones.",
        _shows_no_gain(found, FROZEN) and flatter.verdict == "agrees" and is_sams,
    )


def curvature(chapter: Chapter) -> Written:
    few, tail = _tested(chapter, "table9"), _tested(chapter, "table10")
    return Written(
        "On frozen features, c hardly matters once each value has its own learning rate.",
        f"The method differs from the best fixed c by {few.comparison} points in few-shot "
        f"learning, and by {tail.comparison} on long tails.",
        _negligible_on_frozen_features(few, tail),
    )


def sensitivity(chapter: Chapter) -> Written:
    radius, period = _tested(chapter, "table11"), _tested(chapter, "table12")
    return Written(
        "On frozen features, neither setting matters.",
        f"The best radius beats the worst by {radius.comparison} points, and T = 2 beats T = 10 by "
        f"{period.comparison}.",
        _negligible_on_frozen_features(radius, period),
    )


def speed(chapter: Chapter) -> Written:
    time, memory = _tested(chapter, "table13"), _tested(chapter, "table14")
    return Written(
        "We measure far more.",
        f"On a CPU, a step of the method takes {time.comparison.mean:.0f} times as long as SGD's, "
        f"and {memory.comparison.mean:.0f} times the memory.",
        all((f.scale, f.verdict) == ("steps on a CPU", "disagrees") for f in (time, memory)),
    )


def clipping(chapter: Chapter) -> Written:
    found = _tested(chapter, "poster_benchmarks", 1)
    ball = compare(_at(chapter, "poster_benchmarks", SMALL), "C-HNNs", "Flat C-HNNs")
    return Written(
        "On a small network clipping helps, but the ball itself does not.",
        f"Clipping adds {found.comparison} points to a plain head, and the clipped head differs "
        f"from the same head at c = 0 by {ball}.",
        (found.scale, found.verdict) == (SMALL, "agrees") and ball.verdict() != "agrees",
    )


def causes(chapter: Chapter) -> Written:
    steps = pd.concat(step_gains(chapter.runs(item)) for item in ("causes", "causes_plain"))
    small = steps[steps.scale != PAPER_SCALE]
    largest = small[small.step == LEARNERS[0]].gain.abs().max()
    _, holds = _sams_gain(chapter)
    return Written(
        "On small models, no step adds much once each has its own learning rate.",
        f"The paper's learned curvature changes accuracy by at most {largest:.1f} points on "
        "average. The one large gain that we have found is SAM's, at the paper's own scale.",
        holds and small.gain.max() < 1 and largest < LEAST_POINTS,
    )


def sweep(chapter: Chapter) -> Written:
    runs = chapter.runs("sweep").query("scale != @PAPER_SCALE")

    def over_the_best(*methods: str) -> pd.Series:
        tasks = [task for _, task in runs.groupby("task")]
        return pd.Series(
            compare(task, name, BEST_FIXED_C).mean for task in tasks for name in methods
        )

    gains = over_the_best("Learned from 0.0001", "Learned from 1")
    close, unmoved = (
        (g > -LEAST_POINTS).sum() for g in (gains, over_the_best("c = 0.0001", "c = 1"))
    )
    return Written(
        "On small models it usually does.",
        f"It comes within half a point of the best fixed c, or beats it, in {close} of "
        f"{len(gains)} comparisons, where never moving c does so in {unmoved}. At worst it trails "
        f"by {-gains.min():.1f} points.",
        close > max(0.8 * len(gains), unmoved) and gains.min() < 0,
    )


def hierarchies(chapter: Chapter) -> Written:
    nouns = curvature_runs("wordnet")
    fixed = compare(nouns, "Fixed c = 1", "Flat head", "f1")
    learned = compare(nouns, "hnnlib's learner", "Fixed c = 1", "f1")
    images = compare(_at(chapter, "hierarchies", FROZEN), "SAM+C-HNNs", "SAM+flat C-HNNs")
    return Written(
        "The ball pays on WordNet, whose points were fitted in a ball, and not on image features.",
        f"On WordNet, c = 1 adds {fixed.mean:.0f} points of F1 to a flat head, and hnnlib's "
        f"learner ends {-learned.mean:.0f} points below that. On images, c = 1 changes accuracy "
        f"by {images} points.",
        fixed.verdict() == "agrees" and learned.mean < 0 and images.verdict() == "disagrees",
    )


FINDINGS: dict[str, Callable[[Chapter], Written]] = {
    page.__name__: page
    for page in (
        *(index, classification, sharpness, long_tail, noisy_labels, few_shot, curvature),
        *(sensitivity, speed, clipping, causes, sweep, hierarchies),
    )
}
