"""The column of Table 4 that is trained at the paper's own scale, as far as it is recorded."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import seaborn as sns

from hnnbook import published
from hnnbook.evidence import comparison, landscapes
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.measures import ACCURACY, TRAIN_ACCURACY
from hnnbook.evidence.paired import compare
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim
from hnnbook.report.markup import Cell, Html, figure, table
from hnnbook.report.style import legend_below, panel
from hnnbook.studies import full_scale_study as study
from hnnlib.experiments.planning.plan import Sources
from hnnlib.experiments.planning.validation import Validated

#: Rangwani et al.'s (2022) figure for DRW with SAM, which Fan et al. do not quote.
EUCLIDEAN_SAM = 44.6
#: A recipe repeats a published figure if it comes within this many points.
MARGIN = 2
_RULES = {study.PRINTED: "the printed method", study.LEARNED: "hnnlib's learner"}
#: The rows of Table 4.
_NAMES = {
    study.EUCLIDEAN[0]: "DRW",
    study.BASELINE: "DRW+C-HNNs",
    study.PRINTED: "DRW+C-HNNs+Ours",
}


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


def claims(results: Results) -> list[Claim]:
    figures = _published()
    gain = published.span([figures[study.PRINTED] - figures[study.BASELINE]])

    def control(name: str) -> Claim:
        found = compare(results, [(study.LEARNED, name)])
        return comparison.control(results, f"hnnlib's learner beats {name} there", "Table 4", found)

    return [
        *(
            results.claim(
                f"On ResNet-32 under DRW, {rule} beats a clipped HNN",
                "Table 4",
                gain,
                compare(results, [(name, study.BASELINE)]),
            )
            for name, rule in _RULES.items()
        ),
        *map(control, (study.FIXED, study.FLAT)),
    ]


STUDY = Study(
    {"column": lambda _: study.arms()},
    "Each learner against a clipped HNN with SGD, as the paper does. Then hnnlib's learner against "
    "SAM alone, at c = 1 and at c = 0. Two arms are compared on the seeds that both have.",
    claims=lambda parts: claims(parts["column"]),
)


def column(results: Results) -> Html:
    figures, lines = _published(), []
    for arm in study.arms():
        rows = results.rows(arm.task.name, arm.name)
        test, train = (
            measure.cell(results, rows) if len(rows) else Cell("not run")
            for measure in (ACCURACY, TRAIN_ACCURACY)
        )
        quoted = f"{figures[arm.name]:.2f}" if arm.name in figures else ""
        lines.append(
            {"Arm": arm.name, "In Table 4": _NAMES.get(arm.name), "Seeds": len(rows)}
            | {ACCURACY.label: replace(test, published=quoted), TRAIN_ACCURACY.label: train}
        )
    caption = (
        f"Table 4's column for CIFAR100-LT at ratio 100. {results.scale} Shaded italics are Fan et "
        "al.'s figures, and Rangwani et al.'s for SAM."
    )
    shown = table(pd.DataFrame(lines), caption=" ".join(caption.split()))
    return shown + results.provenance() if results.tasks else shown


def recipe_check(results: Results) -> list[str]:
    """A sentence for each Euclidean arm that has a figure."""
    sentences = []
    for arm in study.arms():
        runs = results.completed(results.rows(arm.task.name, arm.name))
        if arm.name in study.EUCLIDEAN and runs:
            seeds = pd.Series(map(ACCURACY.of, runs))
            quoted = _published()[arm.name]
            near = "within" if abs(seeds.mean() - quoted) <= MARGIN else "not within"
            sentences.append(
                f"With {arm.settings['method'].upper()}, a Euclidean head scores "
                f"{seeds.mean():.2f}% ({len(seeds)} seed{'s' * (len(seeds) > 1)}), {near} {MARGIN} "
                f"points of the published {quoted:g}."
            )
    return sentences


@needs_runs
def losses(results: Results) -> Html:
    curve = landscapes.by_epoch("train_loss", "Training loss")
    axes, points = panel(curve.xlabel, curve.ylabel), curve.points(results, results.frame)
    sns.lineplot(points, x="x", y="y", hue="variant", errorbar=("pi", 100), ax=axes)
    axes.set_yscale("log")
    legend_below(axes)
    caption = (
        "The mean loss of each epoch. After epoch 160 the rate falls, and the loss weights the "
        "rare classes more."
    )
    return figure(axes, caption=caption, alt="Training loss against the epoch, for each arm.")
