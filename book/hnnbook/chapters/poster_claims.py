"""The claims of Guo et al.'s poster, which are judged by their direction alone."""

import pandas as pd

from hnnbook.chapters import clipping
from hnnbook.evidence.chapter import Parts
from hnnbook.evidence.comparison import gaps
from hnnbook.evidence.measures import ACCURACY, Measure
from hnnbook.evidence.results import Results
from hnnbook.evidence.verdicts import Claim, judge
from hnnbook.published import DIRECTION_ONLY
from hnnbook.studies.poster_study import RADII

#: The dimensions that count as low.
LOW_DIMENSION = 4


def claims(parts: Parts) -> list[Claim]:
    heads, rescaled = parts["heads"], parts["gradients"].where(rescale_gradient=True)
    low = parts["dimension"].where(dim=lambda dim: dim <= LOW_DIMENSION)
    low = Results(low.runs, low.frame.assign(task=low.frame.get("dim")))  # a case a dimension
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
        *(
            _beats(
                f"A clipped HNN withstands {attack.upper()} better than a Euclidean network",
                parts["attacks"],
                "clipped",
                "euclidean",
                measure,
            )
            for attack, measure in clipping.UNDER_ATTACK.items()
        ),
        _beats(
            "So does a plain HNN, under PGD",
            parts["attacks"],
            "hnn",
            "euclidean",
            clipping.UNDER_ATTACK["pgd"],
        ),
        *(
            _beats(
                f"A clipped HNN detects unknown images better, by the {score} score",
                parts["detection"],
                "clipped",
                "euclidean",
                clipping.detection(score, "auroc"),
            )
            for score in ("softmax", "energy")
        ),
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
    ]


def _beats(
    statement: str, results: Results, first: str, second: str, measure: Measure = ACCURACY
) -> Claim:
    found = gaps(results, [((first, "sgd"), (second, "sgd"))], measure)
    what = f"{measure.label}{', as a ratio' * (measure.unit is None)}. " * (measure is not ACCURACY)
    scale = what + results.scale if results.tasks else ""
    return Claim(statement, "poster", DIRECTION_ONLY, scale, (judge(found, measure.unit),))


def _radius_hurts(size: str, results: Results, radius: float) -> Claim:
    usual, extreme = (results.where(initial_clip=value).frame for value in (1.0, radius))
    usable = not (usual.empty or extreme.empty or usual.seed.duplicated().any())
    found = {"": ACCURACY.advantage(results, usual, extreme)} if usable else {}
    statement = f"Too {size} a clipping radius costs accuracy"
    scale = f"A radius of 1, minus one of {radius:g}. {results.scale}"
    return Claim(statement, "poster", DIRECTION_ONLY, scale, (judge(pd.DataFrame(found)),))
