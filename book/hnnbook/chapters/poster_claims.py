"""The claims of Guo et al.'s poster, which are judged by their direction alone."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from hnnbook.chapters import clipping
from hnnbook.evidence import caveats, comparison
from hnnbook.evidence.cells import case
from hnnbook.evidence.chapter import Parts
from hnnbook.evidence.measures import ACCURACY, Measure
from hnnbook.evidence.paired import compare
from hnnbook.evidence.results import Results
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim, judge
from hnnbook.published import DIRECTION_ONLY
from hnnbook.studies.poster_study import FLAT, RADII

#: The dimensions that count as low.
LOW_DIMENSION = 4


def claims(parts: Parts) -> list[Claim]:
    heads, rescaled = parts["heads"], parts["gradients"].where(rescale_gradient=True)
    low = parts["dimension"].where(dim=lambda dim: dim <= LOW_DIMENSION)
    cases = [f"{dim:g} dimensions" for dim in low.frame.get("dim", [])]
    low = Results(low.runs, low.frame.assign(task=cases))
    return [
        _beats("A plain HNN is less accurate than a Euclidean network", heads, "euclidean", "hnn"),
        _beats(
            "Its points go nearer the boundary than clipped ones",
            rescaled,
            "hnn",
            "clipped",
            clipping.DISTANCE,
        ),
        _beats(
            "Its rescaled gradients are smaller there",
            rescaled,
            "hnn",
            "clipped",
            clipping.GRADIENT,
        ),
        _beats("Clipping beats a plain HNN on benchmarks", heads, "clipped", "hnn"),
        _beats("It does so in few-shot learning", parts["prototypes"], "clipped", "hnn"),
        _beats("Its classes are better balanced", heads, "clipped", "hnn", clipping.CLASS_SPREAD),
        *map(_if_fitted_alike, _robustness(parts["attacks"], parts["detection"])),
        *(
            _beats(
                f"In at most {LOW_DIMENSION} dimensions, a {name} HNN beats a Euclidean network",
                low,
                head,
                "euclidean",
            )
            for name, head in (("clipped", "clipped"), ("plain", "hnn"))
        ),
        _radius_hurts("small", parts["radius"], min(RADII)),
        _radius_hurts("large", parts["radius"], max(RADII)),
        *_controls(clipping.with_controls(parts, "heads"), "On benchmarks"),
        *_controls(clipping.with_controls(parts, "prototypes"), "In few-shot learning"),
    ]


STUDY = Study(
    clipping.PARTS,
    "The three heads against one another, all with plain SGD: in accuracy, in their gradients, "
    "under attack, and in detecting unknown images. Then their accuracy against our controls: "
    "each head with SAM, and the clipped one at c = 0.",
    "convnet_tiny is trained from scratch on a tenth of CIFAR, where the poster has far larger "
    "networks. Only the few-shot runs use frozen features, which have seen ImageNet.",
    claims,
)


def _controls(results: Results, setting: str) -> Iterator[Claim]:
    """Could SAM have done what clipping does, or clipping what the ball does?"""
    for statement, first, second in (
        ("clipping beats a plain HNN when both have SAM", "Clipped HNN + SAM", "HNN + SAM"),
        ("a clipped HNN beats Euclidean + SAM", "Clipped HNN", "Euclidean + SAM"),
        ("a clipped HNN beats the same head at c = 0", "Clipped HNN", FLAT),
    ):
        found = compare(results, [(first, second)])
        yield comparison.control(results, f"{setting}, {statement}", "the poster", found)


def _robustness(attacks: Results, detection: Results) -> Iterator[Claim]:
    for attack, measure in clipping.UNDER_ATTACK.items():
        statement = f"A clipped HNN withstands {attack.upper()} better than a Euclidean network"
        yield _beats(statement, attacks, "clipped", "euclidean", measure)
    pgd = clipping.UNDER_ATTACK["pgd"]
    yield _beats("So does a plain HNN, under PGD", attacks, "hnn", "euclidean", pgd)
    for score in ("softmax", "energy"):
        statement = f"A clipped HNN detects unknown images better, by the {score} score"
        auroc = clipping.detection(score, "auroc")
        yield _beats(statement, detection, "clipped", "euclidean", auroc)


def _beats(
    statement: str, results: Results, first: str, second: str, measure: Measure = ACCURACY
) -> Claim:
    found = compare(results, [((first, "sgd"), (second, "sgd"))], measure)
    what = measure.compared if results.tasks and measure is not ACCURACY else ""
    return results.claim(statement, "poster", DIRECTION_ONLY, found, of=what)


def _if_fitted_alike(claim: Claim) -> Claim:
    """A model that has learned less is harder to attack and less sure, whatever its geometry."""
    (found,) = claim.findings
    return claim if found.fitted_alike else replace(claim, findings=(found.withheld(),))


def _radius_hurts(size: str, results: Results, radius: float) -> Claim:
    usual, extreme = (results.where(initial_clip=value).frame for value in (1.0, radius))
    usable = not (usual.empty or extreme.empty or usual.seed.duplicated().any())
    found = {}
    if usable:
        found[case(results.tasks[0], "", usual, extreme)] = ACCURACY.advantage(
            results, usual, extreme
        )
    statement = f"Too {size} a clipping radius costs accuracy"
    what = f"A radius of 1, minus one of {radius:g}."
    finding = judge(pd.DataFrame(found)).noting(caveats.unlike_fit([(usual, extreme)]))
    return results.claim(statement, "poster", DIRECTION_ONLY, finding, of=what)
