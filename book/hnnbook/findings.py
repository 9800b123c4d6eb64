"""What we found in the published runs: each page's opening sentences, with their numbers filled in.

Each comes with the condition under which the records support it. A test fails if they stop.
"""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from hnnbook import published
from hnnbook.benchmark_records import BEST, FLAT, LEARNER, curvature_runs, graph_cost
from hnnbook.causes import LEARNERS, step_gains
from hnnbook.chapter import Chapter
from hnnbook.claims import CLAIMS, Finding, measuring
from hnnbook.comparison import BEST_FIXED_C, LEAST_POINTS, Comparison, compare
from hnnbook.run_table import PAPER_SCALE

SMALL, FROZEN = "a small network", "frozen features"
SGD, SAM, OURS = "C-HNNs", "SAM+C-HNNs", "Ours+C-HNNs"
#: The task of the paper's Table 4 that we ran at full scale.
MAIN_CELL = "CIFAR-100-LT", "ResNet32", 100, "DRW"


class Written(NamedTuple):
    #: The answer, which is set in bold.
    lead: str
    rest: str
    is_supported: bool


def _tested(chapter: Chapter, item: str, index: int = 0, scale: str | None = None) -> Finding:
    runs = _at(chapter, item, scale) if scale else chapter.runs(item)
    return [claim for claim in CLAIMS if claim.item == item][index].test(runs)


def _at(chapter: Chapter, item: str, scale: str) -> pd.DataFrame:
    runs = chapter.runs(item)
    return runs[runs.scale == scale]


def _shows_no_gain(found: Finding, scale: str) -> bool:
    return found.scale == scale and found.verdict != "agrees"


def _negligible_on_frozen_features(*found: Finding) -> bool:
    return all(f.scale == FROZEN and f.comparison.verdict(0) == "agrees" for f in found)


class _FullScale(NamedTuple):
    """Table 4's gains over SGD at the paper's scale, with a clipped head."""

    reported: float
    method: Comparison
    sam: Comparison
    over_sam: Comparison

    @property
    def is_sams_gain(self) -> bool:
        """Whether the method and SAM are level, and each gains what was reported or more."""
        seeds = [each.interval and each.interval.n for each in (self.method, self.sam)]
        is_as_large = min(self.method.mean, self.sam.mean) >= self.reported
        is_level = abs(self.over_sam.mean) < LEAST_POINTS
        return seeds == [2, 3] and is_as_large and is_level and self.sam.verdict() == "agrees"


def _full_scale(chapter: Chapter) -> _FullScale:
    runs = _at(chapter, "table4", PAPER_SCALE)
    reported = published.gains(4, OURS, SGD)[MAIN_CELL]
    pairs = (OURS, SGD), (SAM, SGD), (OURS, SAM)
    return _FullScale(reported, *(compare(runs, *pair) for pair in pairs))


def index(chapter: Chapter) -> Written:
    gain = _full_scale(chapter)
    found = [_tested(chapter, f"table{number}") for number in (3, 4, 7, 8)]
    ball = compare(curvature_runs("graphs").query("data == 'Disease'"), LEARNER, FLAT, "score")
    return Written(
        "The paper's gain in accuracy appears, but SAM alone gives it.",
        f"On long-tailed CIFAR-100, where the paper reports {gain.reported:.1f} points, its method "
        f"gains {gain.method.mean:.1f} on average in our two runs, and SAM with a fixed curvature "
        f"gains {gain.sam.mean:.1f} in three. Use a hyperbolic model when your data is a "
        "hierarchy: on a tree-like graph, one with our own curvature learner beats a Euclidean "
        f"model by {ball.mean:.0f} points of AUC.",
        gain.is_sams_gain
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
    runs = measuring(_at(chapter, "figure2", PAPER_SCALE), "rise", "top_eigenvalue")
    rise, top = (compare(runs, OURS, SAM, name, ratio=True) for name in ("rise", "top_eigenvalue"))
    found, second = _tested(chapter, "figure2", scale=SMALL), _tested(chapter, "figure3")
    controls = found.over_control, second.over_control
    return Written(
        "Learning c does not give a flatter minimum than SAM does.",
        "At the paper's scale, in the one seed for which we measured both, the method's sharpness "
        f"is {rise.mean:.2f} times that of SAM at c = 1, and its top eigenvalue is {top.mean:.2f} "
        f"times as large. On small networks the method is {1 - found.comparison.mean:.0%} less "
        "sharp than the paper's SAM baseline, but that lead vanishes when SAM gets the same "
        "learning rate and starting c.",
        all(each.interval and each.interval.n == 1 and each.mean >= 1 for each in (rise, top))
        and found.verdict == "agrees"
        and all(each and each.verdict(-1) != "agrees" for each in controls),
    )


def long_tail(chapter: Chapter) -> Written:
    gain = _full_scale(chapter)
    ours = _at(chapter, "table4", PAPER_SCALE).set_index("method").accuracy
    theirs = published.by_method(4).T[MAIN_CELL]
    return Written(
        "The paper's gain appears, but SAM alone gives it.",
        f"On one task at full scale, the paper reports a gain of {gain.reported:.1f} points over "
        f"SGD. Its method gains {gain.method.mean:.1f} on average in our two runs, which are too "
        f"few to rule out chance. SAM with a fixed c gains {gain.sam.mean:.1f} in three. Adding "
        f"the learned c to SAM changes accuracy by {gain.over_sam} points. Our gains exceed the "
        "paper's only because our SGD scores lower.",
        gain.is_sams_gain
        and gain.method.verdict() == "unclear"
        and all(ours[method].mean() < theirs[method] for method in (SGD, OURS)),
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
        f"The method changes accuracy by {found.comparison} points, and SAM alone flattens the "
        "loss just as much. Our features come from a network that was pretrained on ImageNet, so "
        "our accuracies do not compare with the published ones.",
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
        f"The best radius beats the worst by {radius.comparison} points. Updating c on every "
        f"second step, and not on every tenth, changes accuracy by {period.comparison}.",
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
        f"Clipping changes a hyperbolic head's accuracy by {found.comparison} points. The clipped "
        f"head then differs by only {ball} from the same head with no curvature, and it does not "
        "beat a Euclidean head in few dimensions.",
        (found.scale, found.verdict) == (SMALL, "agrees")
        and ball.verdict() != "agrees"
        and _tested(chapter, "poster_dimension").verdict == "disagrees",
    )


def causes(chapter: Chapter) -> Written:
    steps = pd.concat(step_gains(chapter.runs(item)) for item in ("causes", "causes_plain"))
    small = steps[steps.scale != PAPER_SCALE]
    largest = small[small.step == LEARNERS[0]].gain.abs().max()
    gain = _full_scale(chapter)
    return Written(
        "On small models, no step adds much once the learning rates are tuned.",
        f"The paper's learned curvature changes accuracy by at most {largest:.1f} points on "
        f"average. At the paper's own scale, SAM adds {gain.sam.mean:.1f} points, as the chapter "
        "on long-tailed data shows.",
        gain.is_sams_gain and small.gain.max() < 1 and largest < LEAST_POINTS,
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
    graph = compare(curvature_runs("graphs").query("data == 'Disease'"), LEARNER, BEST, "score")
    nouns = compare(curvature_runs("wordnet"), LEARNER, BEST, "score")
    return Written(
        "Usually it does, and on a tree-like graph it does better.",
        f"There it beats the best fixed c by {graph.mean:.1f} points, in {graph_cost():.0%} of the "
        f"sweep's time. On images and tables it is at most half a point behind in {close} of "
        f"{len(gains)} comparisons. Leaving c at its starting value manages that in {unmoved}. On "
        f"WordNet it trails by {-nouns.mean:.0f} points on average, because a few runs fail.",
        close > max(0.75 * len(gains), unmoved) and graph.verdict() == "agrees" and nouns.mean < 0,
    )


def hierarchies(chapter: Chapter) -> Written:
    disease = curvature_runs("graphs").query("data == 'Disease'")
    flat, fixed = (compare(disease, LEARNER, way, "score") for way in (FLAT, BEST))
    nouns = compare(curvature_runs("wordnet"), BEST, FLAT, "score")
    images = compare(_at(chapter, "hierarchies", FROZEN), "SAM+C-HNNs", "SAM+flat C-HNNs")
    return Written(
        "The ball pays on a tree-like graph and on WordNet, and not on image features.",
        f"On the Disease graph, hnnlib's learner beats a flat model by {flat.mean:.0f} points of "
        f"AUC, and the best fixed c by {fixed.mean:.0f}. On WordNet, the best fixed c beats a flat "
        f"model by {nouns.mean:.0f} points of F1. On images, going from c = 0 to c = 1 changes "
        f"accuracy by {images} points.",
        all(each.verdict() == "agrees" for each in (flat, fixed, nouns))
        and images.verdict() == "disagrees",
    )


FINDINGS: dict[str, Callable[[Chapter], Written]] = {
    page.__name__: page
    for page in (
        *(index, classification, sharpness, long_tail, noisy_labels, few_shot, curvature),
        *(sensitivity, speed, clipping, causes, sweep, hierarchies),
    )
}
