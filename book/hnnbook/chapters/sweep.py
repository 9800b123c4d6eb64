"""Learned runs against a sweep of fixed curvatures."""

from collections.abc import Iterable

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from hnnbook.evidence.comparison import best
from hnnbook.evidence.contrasts import TOLERANCE, gap_text, trails
from hnnbook.evidence.results import Results
from hnnbook.report.frames import paired_difference, summarise
from hnnbook.report.intervals import Interval
from hnnbook.report.markup import Html, figure, paragraph, table
from hnnbook.report.style import PALETTE, literal, panel
from hnnbook.studies.controls import LEARNERS

_MARKERS = ("^", "v")
#: Below this, an axis that must hold c = 0 is linear.
_LEAST_C = 1e-4


def best_fixed(rows: pd.DataFrame, metric: str) -> pd.DataFrame | None:
    """The rows of the fixed c with the highest mean `metric`, among those that lost no run."""
    return best(_fixed(rows), metric)


def shortfalls(results: Results, moved: bool = True) -> dict[tuple[str, float], Interval | None]:
    """By task and starting c: learned accuracy, minus that of the best fixed c on the test set.

    Unless c has `moved`, it is the accuracy of staying at that start.
    """
    found: dict[tuple[str, float], Interval | None] = {}
    for task in results.tasks:
        bar, fixed = best_fixed(results.rows(task), "accuracy"), _fixed(results.rows(task))
        for start, learned in _by_start(results.rows(task)):
            rows = learned if moved else fixed[fixed.initial_c == start]
            found[task, start] = None if bar is None or rows.empty else paired_difference(rows, bar)
    return found


def close_to_best(results: Results, moved: bool = True) -> int:
    return sum(not trails(gap) for gap in shortfalls(results, moved).values())


def verdict(results: Results) -> Html:
    found = shortfalls(results)
    missed = [
        f"{task}, from {start:g} ({gap_text(gap) or 'a run was lost'})"
        for (task, start), gap in found.items()
        if trails(gap)
    ]
    signs = [gap.sign for gap in found.values() if gap is not None]
    lost = (results.frame[results.frame.method == "learned"].status != "completed").sum()
    return paragraph(
        (f"It fell short on: {'; '.join(missed)}. " if missed else "")
        + f"By the paired intervals it was clearly better in {signs.count(1)} and clearly worse in "
        f"{signs.count(-1)}. Learned runs that diverged or failed: {lost}.",
        lead=f"In {len(found) - len(missed)} of {len(found)} comparisons, the learner's mean was "
        f"within {TOLERANCE} points of the best fixed c, or above it. Never moving c did so in "
        f"{close_to_best(results, moved=False)}.",
    )


def summary(results: Results) -> Html:
    found, lines = shortfalls(results), []
    for task in results.tasks:
        rows = results.rows(task)
        bar, chosen = (best_fixed(rows, metric) for metric in ("accuracy", "val_accuracy"))
        line = {"Task": task, "Best fixed c": _with_c(bar)}
        for start, _ in _by_start(rows):
            line[f"Learned from {start:g}"] = gap_text(found[task, start])
        line["Fixed c chosen on validation"] = _with_c(chosen)
        line["Euclidean + SAM"] = summarise(rows[rows.geometry == "euclidean"]).text.iloc[0]
        lines.append(line)
    caption = (
        "Test accuracy (%), with the fixed c in brackets. The learned columns are differences from "
        "the best fixed c, paired by seed."
    )
    return table(pd.DataFrame(lines), caption=caption) + _unmoved(results) + results.provenance()


def _unmoved(results: Results) -> Html:
    cells: dict[str, dict[str, str | None]] = {}
    for (task, start), gap in shortfalls(results, moved=False).items():
        cells.setdefault(f"Left at {start:g}", {})[task] = gap_text(gap)
    caption = "The same differences, for a run that never moves c."
    return table(pd.DataFrame(cells).rename_axis("Task"), caption=caption)


def sweep_figure(results: Results) -> Html:
    return figure(
        *(sweep_panel(results.rows(task), task) for task in results.tasks),
        caption="Test accuracy at each fixed c, as the mean and range over seeds. A triangle is a "
        "learned run, at its final c. The dashed line is the Euclidean head with SAM.",
        alt=[f"Accuracy against c on {task}, fixed and learned." for task in results.tasks],
    )


def paths_figure(results: Results) -> Html:
    return figure(
        *(_paths_panel(results, task) for task in results.tasks),
        caption="c after each epoch of every learned run. Epoch 0 is the c that was asked for.",
        alt=[f"The learned c against the epoch on {task}." for task in results.tasks],
    )


def _fixed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[(rows.method == "sam") & (rows.geometry != "euclidean")]


def _by_start(rows: pd.DataFrame) -> Iterable[tuple[float, pd.DataFrame]]:
    learned = rows[rows.method == "learned"]
    return [(start, learned[learned.initial_c == start]) for start in learned.initial_c.unique()]


def _with_c(rows: pd.DataFrame | None) -> str | None:
    return None if rows is None else f"{summarise(rows).text.iloc[0]} ({rows.initial_c.iloc[0]:g})"


def sweep_panel(rows: pd.DataFrame, task: str) -> Axes:
    axes, fixed = panel("c", "Test accuracy (%)"), _fixed(rows)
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
    axes.set(xscale="log", title=literal(task, 40))
    if (fixed.initial_c == 0).any():
        axes.set_xscale("symlog", linthresh=_LEAST_C, linscale=0.8)
        axes.set_xlim(-_LEAST_C / 4, 2 * rows[["c", "initial_c"]].max().max())
    axes.legend(fontsize="small")
    return axes


def _paths_panel(results: Results, task: str) -> Axes:
    axes = panel("Epoch", "c")
    for style, (start, rows) in zip(("-", ":"), _by_start(results.rows(task)), strict=False):
        for number, run in enumerate(results.completed(rows)):
            label, colour = None if number else f"From {start:g}", PALETTE[rows.arm.iloc[0]]
            axes.plot([start, *run.curves["c"]], style, color=colour, label=label)
    axes.set(yscale="log", title=literal(task, 40))
    if axes.lines:
        axes.legend(fontsize="small")
    return axes
