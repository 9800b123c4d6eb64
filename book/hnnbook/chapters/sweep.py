"""Learned runs against a sweep of fixed curvatures."""

from collections.abc import Iterable

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from hnnbook.evidence import comparison
from hnnbook.evidence.caveats import TOLERANCE
from hnnbook.evidence.chapter import Chapter
from hnnbook.evidence.contrasts import (
    accuracy_cell,
    decidable,
    gap_cell,
    gap_text,
    trails,
    undecided,
)
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.roles import best
from hnnbook.evidence.study import Study
from hnnbook.report.frames import paired_difference
from hnnbook.report.intervals import Interval
from hnnbook.report.markup import Cell, Html, figure, paragraph, table
from hnnbook.report.style import PALETTE, legend_below, panel, wrapped
from hnnbook.studies import sweeps_study
from hnnbook.studies.arms import Arm
from hnnbook.studies.controls import LEARNERS

_MARKERS = ("^", "v")
#: Below this, an axis that must hold c = 0 is linear.
_LEAST_C = 1e-4


def _arms(chapter: Chapter) -> list[Arm]:
    task = chapter.other_task
    return sweeps_study.arms(sweeps_study.in_both_geometries(task) if task else sweeps_study.TASKS)


STUDY = Study(
    {"arms": _arms},
    "Each learned run against the fixed c that is best on the test set. It does as well if its "
    f"mean accuracy is at most {TOLERANCE} points lower.",
    "The features are a frozen ResNet-18's, and have seen ImageNet. The ConvNet has five layers, "
    "and a schedule too short to fit the training set. The planted tree is points of the "
    "hyperbolic plane, labelled by their subtree. No straight line cuts a subtree off, so a rule "
    "that only shrinks c fails there. The learner's defaults were chosen on held-out training "
    "samples of the features and of the tree, and not on the ConvNet or the digits.",
)


def best_fixed(rows: pd.DataFrame, metric: str) -> pd.DataFrame | None:
    """The rows of the fixed c with the highest mean `metric`, among those that lost no run."""
    return best(_fixed(rows), metric)


def shortfalls(results: Results, moved: bool = True) -> dict[tuple[str, float], Interval | None]:
    """By task and starting c: learned accuracy, minus that of the best fixed c on the test set.

    Unless c has `moved`, it is the accuracy of staying at that start.
    """
    return {
        key: None if pair is None else paired_difference(*pair)
        for key, pair in _against_best(results, moved).items()
    }


def _against_best(
    results: Results, moved: bool
) -> dict[tuple[str, float], tuple[pd.DataFrame, pd.DataFrame] | None]:
    found = {}
    for task in results.tasks:
        bar, fixed = best_fixed(results.rows(task), "accuracy"), _fixed(results.rows(task))
        for start, learned in _by_start(results.rows(task)) if len(fixed) else ():
            rows = learned if moved else fixed[fixed.initial_c == start]
            found[task, start] = None if bar is None or rows.empty else (rows, bar)
    return found


def close_to_best(results: Results, moved: bool = True) -> int:
    return sum(not trails(gap) for gap in shortfalls(results, moved).values())


def verdict(results: Results) -> Html:
    """A tally over the tasks that could have shown a shortfall."""
    left_out, results = undecided(results), decidable(results)
    if not (found := shortfalls(results)):
        return left_out if left_out.text else paragraph("This needs a fixed and a learned arm.")
    missed = [
        f"{task}, from {start:g} ({gap_text(gap) or 'a run was lost'})"
        for (task, start), gap in found.items()
        if trails(gap)
    ]
    signs = [gap.sign for gap in found.values() if gap is not None]
    lost = (results.frame[results.frame.method == "learned"].status != "completed").sum()
    return left_out + paragraph(
        (f"It fell short on: {'; '.join(missed)}. " if missed else "")
        + f"By the paired intervals it was clearly better in {signs.count(1)} and clearly worse in "
        f"{signs.count(-1)}. Learned runs that diverged or failed: {lost}.",
        lead=f"In {len(found) - len(missed)} of {len(found)} comparisons, the learner's mean was "
        f"within {TOLERANCE} points of the best fixed c, or above it. Never moving c did so in "
        f"{close_to_best(results, moved=False)}.",
    )


def summary(results: Results) -> Html:
    learned, lines = _gap_cells(results, "Learned from", moved=True), []
    for task in results.tasks:
        rows = results.rows(task)
        bar, chosen = (best_fixed(rows, metric) for metric in ("accuracy", "val_accuracy"))
        flat = rows[rows.geometry == "euclidean"]
        lines.append(
            {"Task": task, "Best fixed c": _with_c(results, bar)}
            | learned.get(task, {})
            | {"Fixed c chosen on validation": _with_c(results, chosen)}
            | {"Euclidean + SAM": accuracy_cell(results, flat) if len(flat) else None}
        )
    caption = (
        "Test accuracy (%), with the fixed c in brackets. The learned columns are differences from "
        f"the best fixed c, paired by seed. {results.scale}"
    )
    unmoved = pd.DataFrame(_gap_cells(results, "Left at", moved=False)).T.rename_axis("Task")
    same = f"The same differences, for a run that never moves c. {results.scale}"
    shown = table(pd.DataFrame(lines), caption=caption) + table(unmoved, caption=same)
    return shown + results.provenance()


def _gap_cells(results: Results, heading: str, moved: bool) -> dict[str, dict[str, Cell | None]]:
    cells: dict[str, dict[str, Cell | None]] = {}
    for (task, start), pair in _against_best(results, moved).items():
        gap = None if pair is None else gap_cell(results, *pair)
        cells.setdefault(task, {})[f"{heading} {start:g}"] = gap
    return cells


@needs_runs
def sweep_figure(results: Results) -> Html:
    titles = comparison.headings(results)
    return figure(
        *(sweep_panel(results.rows(task), title) for task, title in titles.items()),
        caption="Test accuracy at each fixed c, as the mean and range over seeds. A triangle is a "
        "learned run, at its final c. The dashed line is the Euclidean head with SAM. "
        f"{results.scale}",
        alt=[f"Accuracy against c on {task}, fixed and learned." for task in results.tasks],
    )


@needs_runs
def paths_figure(results: Results) -> Html:
    return figure(
        *(_paths_panel(results, task) for task in results.tasks),
        caption="c after each epoch of every learned run. Epoch 0 is the c that was asked for. "
        f"{results.scale}",
        alt=[f"The learned c against the epoch on {task}." for task in results.tasks],
    )


def _fixed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[(rows.method == "sam") & (rows.geometry != "euclidean")]


def _by_start(rows: pd.DataFrame) -> Iterable[tuple[float, pd.DataFrame]]:
    learned = rows[rows.method == "learned"]
    return [(start, learned[learned.initial_c == start]) for start in learned.initial_c.unique()]


def _with_c(results: Results, rows: pd.DataFrame | None) -> Cell | None:
    return None if rows is None else accuracy_cell(results, rows, f"{rows.initial_c.iloc[0]:g}")


def sweep_panel(rows: pd.DataFrame, task: str) -> Axes:
    axes, fixed = panel("c", "Test accuracy (%)"), _fixed(rows)
    if not fixed.empty:
        line = {"color": PALETTE[fixed.arm.iloc[0]], "marker": "o", "errorbar": ("pi", 100)}
        sns.lineplot(fixed, x="initial_c", y="accuracy", label="Fixed", ax=axes, **line)
    learners = rows[rows.method.isin(LEARNERS)]
    for marker, (_, learned) in zip(
        _MARKERS, learners.groupby("variant", sort=False), strict=False
    ):
        first = learned.iloc[0]
        label = first.arm if learners.arm.nunique() > 1 else f"From {first.initial_c:g}"
        colour = PALETTE[first.arm]
        axes.scatter(
            learned.c, learned.accuracy, color=colour, marker=marker, label=label, zorder=3
        )
    flat = rows[rows.geometry == "euclidean"].accuracy.mean()
    axes.axhline(flat, color=PALETTE["Euclidean + SAM"], linestyle="--", linewidth=1)
    axes.set(xscale="log", title=wrapped(task))
    if (fixed.initial_c == 0).any():
        axes.set_xscale("symlog", linthresh=_LEAST_C, linscale=0.8)
        axes.set_xlim(-_LEAST_C / 4, 2 * rows[["c", "initial_c"]].max().max())
    legend_below(axes)
    return axes


def _paths_panel(results: Results, task: str) -> Axes:
    axes = panel("Epoch", "c")
    for style, (start, rows) in zip(("-", ":"), _by_start(results.rows(task)), strict=False):
        for number, run in enumerate(results.completed(rows)):
            label, colour = None if number else f"From {start:g}", PALETTE[rows.arm.iloc[0]]
            axes.plot([start, *run.curves["c"]], style, color=colour, label=label)
    axes.set(yscale="log", title=wrapped(task))
    legend_below(axes)
    return axes
