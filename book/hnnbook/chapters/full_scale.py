"""The column of Table 4 that is trained at the paper's own scale, as far as it is recorded."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from hnnbook import published
from hnnbook.evidence import caveats, comparison, landscapes
from hnnbook.evidence.cells import final_c
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.measures import ACCURACY, TRAIN_ACCURACY, metric
from hnnbook.evidence.paired import compare
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim, pooled
from hnnbook.report import style
from hnnbook.report.markup import Cell, Html, table
from hnnbook.studies import full_scale_study as study
from hnnbook.studies.tuning import COLLAPSED
from hnnlib.experiments.planning.plan import Sources
from hnnlib.experiments.planning.validation import Validated

#: Rangwani et al.'s (2022) figure for DRW with SAM, which Fan et al. do not quote.
EUCLIDEAN_SAM = 44.6
#: A recipe repeats a published figure if it comes within this many points.
MARGIN = 2
_RULES = {study.PRINTED: "the printed method", study.LEARNED: "hnnlib's learner"}
_SUBJECTS = _RULES | {study.PRINTED: "The printed method"}
_TRAINED_BY = _RULES | {study.EUCLIDEAN[0]: "SGD", study.EUCLIDEAN[1]: "SAM", study.BASELINE: "SGD"}
#: The rows of Table 4.
_NAMES = {
    study.EUCLIDEAN[0]: "DRW",
    study.BASELINE: "DRW+C-HNNs",
    study.PRINTED: "DRW+C-HNNs+Ours",
}
#: The book has one colour for SAM on a clipped head, so the flat one takes a spare.
_COLOURS = {arm.name: style.PALETTE[style.arm(arm.settings)] for arm in study.arms()} | {
    study.FLAT: style.PALETTE["Joint c"]
}
#: The learner steps in √c, so the scale is linear near 0. Further out, Eq. 132 needs a logarithm.
_ROOT_OF_C = landscapes.Curve(
    "Epoch",
    "Learned √c",
    lambda run: landscapes.counted([c**0.5 for c in run.curves["c"]]),
    "symlog",
)
_BY_SIZE = [metric(f"{size.title()} (%)", f"{size}_accuracy") for size in ("many", "medium", "few")]


class Recorded(Validated):
    """The page trains nothing, so this is its one parameter."""

    results_dir: Path | None = None

    @property
    def chapter(self) -> Chapter:
        return Chapter.model_validate({"results_dir": self.results_dir})


def load(results_dir: Path | None = None) -> Results:
    return read(STUDY.under(Recorded(results_dir=results_dir).chapter))["column"]


def read(asked: Study) -> Parts:
    """The runs that are recorded. It trains nothing."""
    sources, chapter = Sources(), asked.chapter
    pairs = (
        (arm, study.record_of(run, chapter.results_dir, sources))
        for arm in asked.by_part["column"]
        for run in chapter.runs([arm])
    )
    return {"column": Results.of([(arm, run) for arm, run in pairs if run is not None])}


def _published() -> dict[str, float]:
    rows = published.rows(4, dataset="CIFAR100-LT", imbalance_ratio=100, baseline="DRW")
    value = rows.set_index("variant").value
    return {
        study.EUCLIDEAN[0]: value["Euclidean"],
        study.EUCLIDEAN[1]: EUCLIDEAN_SAM,
        study.BASELINE: value["C-HNNs"],
        study.PRINTED: value["C-HNNs+Ours"],
    }


def _published_gain() -> str:
    figures = _published()
    return published.span([figures[study.PRINTED] - figures[study.BASELINE]])


def claims(results: Results) -> list[Claim]:
    def control(statement: str, first: str, second: str) -> Claim:
        found = compare(results, [(first, second)])
        return comparison.control(results, f"{statement} there", "Table 4", found)

    return [
        *(
            results.claim(
                f"On ResNet-32 under DRW, {rule} beats a clipped HNN",
                "Table 4",
                _published_gain(),
                compare(results, [(name, study.BASELINE)]),
            )
            for name, rule in _RULES.items()
        ),
        *(
            control(f"{subject} beats {name}", rule, name)
            for rule, subject in _SUBJECTS.items()
            for name in (study.FIXED, study.FLAT)
        ),
        control(f"{study.FIXED} beats a clipped HNN", study.FIXED, study.BASELINE),
    ]


STUDY = Study(
    {"column": lambda _: study.arms()},
    "Each learner against a clipped HNN with SGD, as the paper does. Then against SAM alone, at "
    "c = 1 and at c = 0, and SAM against SGD. Two arms are compared on the seeds that both have.",
    claims=lambda parts: claims(parts["column"]),
)


def _by_arm(results: Results) -> dict[str, pd.DataFrame]:
    return {arm.name: results.rows(arm.task.name, arm.name) for arm in study.arms()}


def column(results: Results) -> Html:
    figures, lines, arms = _published(), [], _by_arm(results)
    for name, rows in arms.items():
        test = train = Cell("not run")
        if len(rows):
            test = ACCURACY.cell(results, rows, final_c(rows) if name in _RULES else "")
            train = TRAIN_ACCURACY.cell(results, rows)
        quoted = f"{figures[name]:.2f}" if name in figures else ""
        lines.append(
            {"Arm": name, "In Table 4": _NAMES.get(name), "Seeds": len(rows)}
            | {ACCURACY.label: replace(test, published=quoted), TRAIN_ACCURACY.label: train}
        )
    caption = (
        f"Table 4's column for CIFAR100-LT at ratio 100. {results.scale} Shaded italics are Fan et "
        "al.'s figures, and Rangwani et al.'s for SAM. In round brackets is a learner's last c, as "
        "the median over its seeds. " + caveats.unlike_fits({"this task": list(arms.values())})
    )
    shown = table(pd.DataFrame(lines), caption=" ".join(caption.split()))
    return shown + results.provenance() if results.tasks else shown


@needs_runs
def by_class_size(results: Results) -> Html:
    lines = [
        {"Arm": name} | {measure.label: measure.cell(results, rows) for measure in _BY_SIZE}
        for name, rows in _by_arm(results).items()
        if len(rows)
    ]
    caption = "Test accuracy on the classes with many training images, a medium number, and few."
    return table(pd.DataFrame(lines), caption=caption)


def _scores(results: Results) -> dict[str, pd.Series]:
    """The test accuracies of each arm that has any."""
    found = {name: results.completed(rows) for name, rows in _by_arm(results).items()}
    return {name: pd.Series(map(ACCURACY.of, runs)) for name, runs in found.items() if runs}


def _mean(seeds: pd.Series) -> str:
    return f"{seeds.mean():.2f}% ({len(seeds)} seed{'s' * (len(seeds) > 1)})"


def recipe_check(results: Results) -> list[str]:
    """A sentence for each Euclidean arm that has a figure."""
    sentences, scores = [], _scores(results)
    for name in filter(scores.__contains__, study.EUCLIDEAN):
        quoted = _published()[name]
        near = "within" if abs(scores[name].mean() - quoted) <= MARGIN else "not within"
        sentences.append(
            f"With {_TRAINED_BY[name]}, a Euclidean head scores {_mean(scores[name])}, {near} "
            f"{MARGIN} points of the published {quoted:g}."
        )
    return sentences


def clipped_scores(results: Results) -> list[str]:
    """A sentence on the clipped arms, if any has a figure."""
    parts = [
        f"{_mean(seeds)} with {_TRAINED_BY.get(name, name)}"
        for name, seeds in _scores(results).items()
        if name not in study.EUCLIDEAN
    ]
    return [f"A clipped head, with fewer images, scores {'; '.join(parts)}."] * bool(parts)


def gains_over_sgd(results: Results) -> str:
    """The paper's claim, beside the control that could explain it."""

    def gain(name: str) -> str:
        found = compare(results, [(name, study.BASELINE)])
        if found.gaps is None or (mean := pooled(found.gaps)) is None:
            return "has no verdict"
        if mean.n == 1:
            return f"gains {mean.mean:+z.2f} in one seed (no verdict)"
        return f"gains {mean:+z.2f} (verdict: {found.verdict})"

    return (
        f"The paper reports {_published_gain()} over SGD. Here its printed method "
        f"{gain(study.PRINTED)}, hnnlib's learner {gain(study.LEARNED)}, and SAM alone, at c = 1, "
        f"{gain(study.FIXED)}."
    )


def collapses(results: Results) -> list[str]:
    """A sentence for each run of Eq. 132 that lost what it had learned."""
    sentences = []
    for run in results.completed(_by_arm(results)[study.PRINTED]):
        accuracy, c = pd.Series(run.curves["val_accuracy"]), run.curves["c"]
        standing = accuracy > COLLAPSED * accuracy.max()
        if not standing.iloc[-1] and standing.any():
            last = standing[standing].index[-1]
            sentences.append(
                f"With Eq. 132, seed {run.settings['seed']} collapses in epoch {last + 2}: c is "
                f"thrown from {c[last]:.2g} to {c[-1]:.2g}, and validation accuracy falls from "
                f"{accuracy[last]:.0f}% to {accuracy.iloc[-1]:.0f}%. The size of its step is our "
                "choice, so that is no evidence against the paper."
            )
    return sentences


def learning_gain(results: Results) -> list[str]:
    """A sentence that keeps two means from being read as a gain, once there are seeds to pair."""
    found = compare(results, [(study.LEARNED, study.FIXED)])
    if found.gaps is None or (verdict := found.verdict) == "no verdict":
        return []
    each = published.span(found.gaps.iloc[:, 0], spec="+z.2f")
    return [f"From seed to seed, the learner's gain over c = 1 is {each} (verdict: {verdict})."]


@needs_runs
def curves(results: Results) -> Html:
    rows = results.frame.assign(arm=results.frame.variant)
    drawn = {
        landscapes.by_epoch("train_loss", "Training loss", "log"): rows,
        _ROOT_OF_C: rows[rows.arm.isin(_RULES)],
    }
    panels = {
        f"{curve.ylabel} against the epoch.": curve.panel(curve.points(results, some), "", _COLOURS)
        for curve, some in drawn.items()
        if len(some)
    }
    caption = "After epoch 160 the rate falls, and the loss weights the rare classes more."
    return landscapes.with_legend(panels, rows.arm, caption, palette=_COLOURS)
