"""The gain split by cause, and Eq. 132 over the constants that the paper leaves open."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise

import pandas as pd
from matplotlib.axes import Axes

from hnnbook import published
from hnnbook.evidence import caveats, comparison
from hnnbook.evidence.cells import final_c, mean_cell, run_of
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.measures import ACCURACY
from hnnbook.evidence.paired import compare, gaps
from hnnbook.evidence.rates import rate_and_score, rates_table
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.roles import validated
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim, Finding, pooled
from hnnbook.report.intervals import mean_interval
from hnnbook.report.markup import Html, figure, table
from hnnbook.report.style import PALETTE, panel, wrapped
from hnnbook.studies import causes_study as study
from hnnbook.studies.arms import Arm
from hnnbook.studies.tuning import validation_accuracy

_GAIN, _LOSS = PALETTE["Clipped HNN + SAM"], PALETTE["Learned c"]
_WHOLE = "All the steps"
_RIVALS = {
    "Over a clipped HNN": study.BASELINE,
    "Over SAM alone": study.NEVER_MOVED,
    "Over SAM at c = 2": study.RAISED,
    "Over the flat control": study.FLAT_CONTROL,
}


def tune(chapter: Chapter, arms: Sequence[Arm] | None = None) -> study.Tuned:
    """Each arm's learning rate, and the printed algorithm's constants. Missing trials train."""
    if arms is None:
        (arms,) = chapter.kept(walk=study.WALK).values()
    return study.tuned(arms, *rate_and_score(chapter, arms))


def load(chapter: Chapter, tuned: study.Tuned | None = None) -> Parts:
    tuned = tuned or tune(chapter)
    trained = chapter.model_copy(update={"recompute": False})  # tuning has just done so
    constants = trained.results(tuned.constants) if tuned.constants else Results.of([])
    return {"walk": chapter.results(tuned.arms), "constants": constants}


def on_long_tails(results: Results) -> Results:
    return results.where(imbalance=lambda ratio: ratio > 1)


def claims(parts: Parts) -> list[Claim]:
    walk = parts["walk"]
    long_tails = on_long_tails(walk)
    gains = published.gains(
        4, [("C-HNNs+Ours", "C-HNNs")], ["imbalance_ratio", "dataset", "baseline"], "variant"
    )

    def control(results: Results, statement: str, first: str, second: str) -> Claim:
        source = "Table 4" if results is long_tails else "Tables 3 to 8"
        return comparison.control(results, statement, source, _compare(results, first, second))

    return [
        long_tails.claim(
            "With Eq. 132 and Table 2's radii, the method beats a clipped HNN on long tails",
            "Table 4",
            published.span(gains[100]),
            _compare(long_tails, study.PRINTED, study.BASELINE),
        ),
        control(long_tails, "It also beats SAM alone, at c = 1", study.PRINTED, study.NEVER_MOVED),
        control(long_tails, "It also beats SAM at c = 2", study.PRINTED, study.RAISED),
        control(long_tails, "It also beats the flat control", study.PRINTED, study.FLAT_CONTROL),
        control(walk, "It beats SAM alone over all the settings", study.PRINTED, study.NEVER_MOVED),
        control(walk, "c = 1 beats the flat clipped head", study.NEVER_MOVED, study.FLAT_CONTROL),
        control(walk, "hnnlib's learned c beats that head", study.LEARNED, study.FLAT_CONTROL),
        control(walk, "It beats never moving c", study.LEARNED, study.NEVER_MOVED),
    ]


def _compare(results: Results, first: str, second: str) -> Finding:
    """The tasks are so unlike that one of them can carry the mean, so it is also left out."""
    found, by_task = (
        compare(results, [(first, second)]),
        gaps(results, [(first, second)]).dropna(axis=1),
    )
    if len(by_task.columns) < 3:
        return found
    rest = pooled(by_task.drop(columns=[by_task.mean().abs().idxmax()]))
    return found.noting(f"Without the case of the largest difference: {rest:+z.2f}")


STUDY = Study(
    {"walk": study.WALK},
    "Each step against the one before it, once every arm has its own learning rate. Then the "
    "printed algorithm, against a clipped HNN, and against SAM at a few fixed c.",
    "A head is trained on frozen ResNet-18 features, which have seen ImageNet.",
    claims,
)


def steps(results: Results, task: str) -> Iterator[tuple[str, pd.Series]]:
    """What each step of the walk adds to the one before, by seed."""
    for before, name in pairwise(_walked(results, task)):
        yield name, ACCURACY.advantage(results, *(results.rows(task, n) for n in (name, before)))


def _walked(results: Results, task: str) -> list[str]:
    return [name for name in study.STEPS if not results.rows(task, name).empty]


@needs_runs
def walks(results: Results) -> Html:
    results = results.where(task=lambda name: bool(_walked(results, name)))
    cells = {}
    for task in results.tasks:
        rows = {name: results.rows(task, name) for name in _walked(results, task)}
        first, last = next(iter(rows)), next(reversed(rows))
        cells[task] = (
            {first: ACCURACY.cell(results, rows[first])}
            | {n: mean_cell(gain, "+z.2f", run_of(rows[n])) for n, gain in steps(results, task)}
            | {_WHOLE: ACCURACY.cell(results, rows[last])}
        )
    unlike = caveats.unlike_fits(
        {task: [results.rows(task, name) for name in study.STEPS] for task in results.tasks}
    )
    caption = f"Test accuracy (%), and what each step adds. {results.scale} {unlike}".strip()
    shown = figure(
        *(_walk_panel(results, task) for task in results.tasks),
        caption="Each bar runs from the accuracy of the row above to its own. The line at its end "
        f"is the 95% interval of that difference, paired by seed. {results.scale}",
        alt=[f"Test accuracy as each part of the method is added, on {task}." for task in cells],
    )
    frame = pd.DataFrame(cells).T.filter([*study.STEPS, _WHOLE])
    return shown + table(frame.rename_axis("Task"), caption=caption)


def _walk_panel(results: Results, task: str) -> Axes:
    axes, names = panel(ACCURACY.label, "", size=(3.6, 2.3)), _walked(results, task)[:1]
    start = ACCURACY.by_seed(results, results.rows(task, names[0])).mean(skipna=False)
    axes.use_sticky_edges = False
    axes.axvline(start, color="grey", linewidth=0.8)
    axes.plot(start, 0, "o", color="black")
    for row, (name, gains) in enumerate(steps(results, task), 1):
        names.append(name)
        if gains.notna().all():
            gain = mean_interval(gains)
            end = ACCURACY.by_seed(results, results.rows(task, name)).mean()
            axes.barh(row, gain.mean, 0.6, end - gain.mean, color=_GAIN if gain.mean > 0 else _LOSS)
            margin = gain.margin if gain.n > 1 else None
            axes.errorbar(end, row, xerr=margin, fmt=".", color="black", linewidth=1, capsize=2)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.figure.suptitle(wrapped(task, 48), fontsize="medium")
    return axes


def rates(tuned: study.Tuned, results: Results) -> Html:
    return rates_table(tuned.searches, tuned.arms, results)


def over_best_fixed_c(results: Results) -> pd.Series:
    """By task: the learner's mean gain over SAM at the fixed c that validation prefers."""

    def gain(task: str) -> float:
        rows = results.rows(task)
        fixed = validated(rows[rows.method == "sam"])
        learned = results.rows(task, study.LEARNED)
        return ACCURACY.advantage(results, learned, fixed).mean(skipna=False)

    return pd.Series({task: gain(task) for task in results.tasks})


@needs_runs
def as_printed(results: Results) -> Html:
    lines = {}
    for task in results.where(variant=study.PRINTED).tasks:
        rows = results.rows(task, study.PRINTED)
        rivals = {heading: results.rows(task, name) for heading, name in _RIVALS.items()}
        lines[task] = {study.PRINTED: ACCURACY.cell(results, rows, final_c(rows))} | {
            heading: mean_cell(ACCURACY.advantage(results, rows, other), "+z.2f", run_of(rows))
            for heading, other in rivals.items()
            if not other.empty
        }
    if not lines:
        return Html()
    unlike = caveats.unlike_fits(
        {t: [results.rows(t, name) for name in (study.PRINTED, *_RIVALS.values())] for t in lines}
    )
    caption = f"Test accuracy (%), with the median final c in brackets. {results.scale} {unlike}"
    frame = pd.DataFrame(lines).T.filter([study.PRINTED, *_RIVALS])
    return table(frame.rename_axis("Task"), caption=caption.strip())


def by_constants(results: Results, walk: Results, over: str) -> list[pd.Series]:
    """For each choice of constants, the printed algorithm's gain over an arm of the walk."""
    return [
        ACCURACY.by_seed(results, rows) - ACCURACY.by_seed(walk, walk.rows(rows.task.iloc[0], over))
        for rows in _choices(results)
    ]


def _choices(results: Results) -> list[pd.DataFrame]:
    return [rows for _, rows in results.frame.groupby(["task", "variant"], sort=False)]


@needs_runs
def constants(results: Results, walk: Results) -> Html:
    return sum((_constants(results.where(task=task), walk) for task in results.tasks), Html())


def _constants(results: Results, walk: Results) -> Html:
    lines, gains = [], (by_constants(results, walk, n) for n in (study.BASELINE, study.NEVER_MOVED))
    for rows, over_baseline, over_sam in zip(_choices(results), *gains, strict=True):
        options = json.loads(rows.learner_options.iloc[0])
        lines.append(
            {
                "η": options["lr"],
                "K": options["sharpness_order"],
                "ρ": options["sharpness_radius"],
                "Validation": validation_accuracy([results.runs[index] for index in rows.index]),
                "Worst seed": rows.accuracy.min(skipna=False),
                "Final c": rows.c.median(),
                "Over a clipped HNN": mean_cell(over_baseline, "+z.2f", run_of(rows)),
                "Over SAM alone": mean_cell(over_sam, "+z.2f", run_of(rows)),
            }
        )
    caption = f"Accuracy (%), on the test set unless it is marked as validation's. {results.scale}"
    formats = {"Validation": ".2f", "Worst seed": ".2f", "Final c": ".2f"}
    return table(pd.DataFrame(lines), caption=caption, formats=formats)
