"""The claims about long tails, and Figures 4 and 5."""

import math
from dataclasses import replace

import pandas as pd

from hnnbook import published
from hnnbook.chapters.long_tail_tables import by_class_size, state_of_the_art, tables
from hnnbook.evidence import comparison, contrasts, landscapes
from hnnbook.evidence.cells import case
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.measures import ACCURACY, TOP_EIGENVALUE, Measure, eigenvalues
from hnnbook.evidence.paired import difference, findings, learner_gaps
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.roles import Reference, best_fixed_c, cast, flat, same_head
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import NOT_TESTED, Claim, Finding, judge
from hnnbook.report.markup import Html, bullets, paragraph
from hnnbook.studies import long_tail_study as study
from hnnbook.studies.arms import objective_name
from hnnbook.studies.controls import LEARNERS

__all__ = ["by_class_size", "state_of_the_art", "tables"]

#: Figures 4 and 5 show this many eigenvalues.
RANKS = 30
_SPECTRUM_MEAN = Measure("Mean eigenvalue", lambda run: sum(eigenvalues(run)[:RANKS]) / RANKS, "")
_UNLIKE_WEIGHTS = "The two heads scale their weights differently."
_SIZE_GROUPS = ("many", "medium", "few")
_CELLS = ["dataset", "imbalance_ratio", "baseline"]
_HEADS = ("HNNs", "C-HNNs")


def load(chapter: Chapter) -> Parts:
    return STUDY.under(chapter).run()


def claims(parts: Parts) -> list[Claim]:
    results, scratch, spectra = parts["arms"].replicated(), parts["scratch"], parts["spectra"]
    gains = published.over_baseline(4, *_HEADS)
    over_flat = published.gains(
        4, [(f"{head}+Ours", "Euclidean") for head in _HEADS], _CELLS, "variant"
    )
    by_ratio = gains.groupby("imbalance_ratio").mean()
    beats = results.claim(
        "On long tails, the method beats its hyperbolic baselines",
        "Table 4",
        published.span(gains),
        *findings(results, same_head),
    )
    with_ce = scratch.claim(
        "It does so from scratch, with CE at ratio 100",
        "Table 4",
        published.span(gains["CIFAR100-LT", 100, "CE"]),
        *findings(scratch, same_head),
    )
    from_scratch = [with_ce, *comparison.control_claims(scratch, "Table 4", "From scratch")]
    imagenet = published.rows(6, split="All").set_index("method").value
    return [
        beats,
        *(from_scratch if scratch.tasks else []),
        comparison.euclidean_claim(results, "Table 4", over_flat),
        *comparison.control_claims(results, "Table 4", "On long tails"),
        results.claim(
            "Its gain is larger at ratio 200 than at 100",
            "Table 4",
            published.span([by_ratio[200] - by_ratio[100]]),
            *_larger_at_200(results, same_head),
        ),
        _beats_glmc(results.where(objective="glmc")),
        Claim(
            "It is the state of the art on CIFAR-LT and ImageNet-LT",
            "Tables 5 and 6",
            f"{published.span([imagenet['Ours'] - imagenet.drop('Ours').max()])} on ImageNet-LT",
            "Needs ImageNet, and other authors' methods at full scale.",
            (NOT_TESTED, NOT_TESTED),
        ),
        spectra.claim(
            "It has a lower Hessian spectrum than GL-Mixture",
            "Figure 4",
            published.DIRECTION_ONLY,
            *findings(spectra, flat, TOP_EIGENVALUE, ["hnn"]),
            of=f"{TOP_EIGENVALUE.compared} {_UNLIKE_WEIGHTS}",
        ),
        comparison.control(
            spectra,
            "It has a lower spectrum there than SAM at the best fixed c",
            "Figure 4",
            *findings(spectra, best_fixed_c, TOP_EIGENVALUE, ["hnn"]),
            of=TOP_EIGENVALUE.compared,
        ),
        _sharper_at_200(spectra),
        spectra.claim(
            "It lowers the spectrum more at ratio 200 than at 100",
            "Figure 5",
            published.DIRECTION_ONLY,
            *_larger_at_200(spectra, flat, _SPECTRUM_MEAN, sign=-1),
            of=f"The mean of the top {RANKS} eigenvalues. {_UNLIKE_WEIGHTS}",
        ),
    ]


STUDY = Study(
    {"scratch": study.ONE_CELL, "arms": study.TABLE_4, "spectra": study.SPECTRA},
    comparison.USUAL,
    "A head on frozen ResNet-18 features stands in for ResNet-32. Those features have seen "
    "ImageNet, so only the differences between arms compare with published ones. One task is also "
    "trained from scratch.",
    claims,
)


def _beats_glmc(results: Results) -> Claim:
    gains = published.gains(5, [("Ours", "GL-Mixture")], ["dataset", "imbalance_ratio"], "method")
    found = findings(results, flat, heads=["hnn"])
    statement = "With GL-Mixture and a plain head, it beats Euclidean GL-Mixture"
    return results.claim(statement, "Table 5", published.span(gains), *found)


def _larger_at_200(
    results: Results,
    reference: Reference,
    measure: Measure = ACCURACY,
    sign: int = 1,
) -> tuple[Finding, ...]:
    def excess(method: str) -> pd.DataFrame:
        at = (learner_gaps(results.at_ratio(n), method, reference, measure) for n in (200, 100))
        return sign * difference(*at)

    return tuple(judge(excess(method), measure.unit) for method in LEARNERS)


def _sharper_at_200(results: Results) -> Claim:
    def logs(ratio: int) -> pd.DataFrame:
        each = results.at_ratio(ratio).where(geometry="euclidean", method="sgd")
        by_case = {case(task, "", each.rows(task)): each.rows(task) for task in each.tasks}
        tops = {name: TOP_EIGENVALUE.by_seed(each, rows) for name, rows in by_case.items()}
        return pd.DataFrame({name: top.where(top > 0).map(math.log) for name, top in tops.items()})

    quoted = published.TOP_EIGENVALUE
    return results.claim(
        "GL-Mixture's minimum is sharper at ratio 200 than at 100",
        "Figure 4",
        f"{quoted[100] / quoted[200]:.2f} times",
        judge(difference(logs(200), logs(100)), None),
        of="The top eigenvalue at 100, over that at 200.",
    )


@needs_runs
def baselines(results: Results) -> Html:
    """Each baseline against cross-entropy, on the last data set at ratio 100."""
    results = results.where(imbalance=100, geometry="clipped", method="sgd")
    results = results.where(dataset=results.frame.dataset.iloc[-1] if results.tasks else None)
    if "ce" not in set(results.frame.objective):
        return Html()
    results = results.regardless_of("objective")
    names = [objective_name({"objective": objective}) for objective in results.frame.objective]
    renamed = replace(results, frame=results.frame.assign(variant=names))
    groups = {name.title(): (f"{name}_accuracy", ".1f") for name in _SIZE_GROUPS}
    return contrasts.contrasts(renamed, "CE", groups) + bullets(results.departures)


@needs_runs
def spectrum_differences(results: Results) -> Html:
    """Figure 5."""
    curve = landscapes.Curve("Rank", "Difference of eigenvalues", landscapes.SPECTRUM.read)
    panels, arms = {}, set()
    for task, title in comparison.headings(results).items():
        roles = dict(cast(results, task))
        if (flat_rows := roles.pop(("euclidean", "sgd"), None)) is None or not roles:
            return paragraph("This figure needs the Euclidean arm, and another.")
        baseline = curve.points(results, flat_rows)[["seed", "x", "y"]]
        points = curve.points(results, pd.concat(roles.values()))
        points = points.merge(baseline, on=["seed", "x"], suffixes=("", "_baseline"))
        points = points.assign(y=points.y_baseline - points.y)[points.x <= RANKS]
        panels[f"Differences of eigenvalues by rank, on {task}."] = curve.panel(points, title)
        arms |= set(points.arm)
    caption = "Above 0, an arm's eigenvalue is lower than that of Euclidean GL-Mixture with SGD."
    quoted = " and ".join(f"{top} at ratio {n}" for n, top in published.TOP_EIGENVALUE.items())
    caption += f" {results.scale} The paper quotes a top eigenvalue of {quoted} for its baseline."
    return landscapes.with_legend(panels, arms, caption)
