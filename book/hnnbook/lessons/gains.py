"""The recorded study of causes, in one picture and a sentence for each step."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from hnnbook.chapters import causes
from hnnbook.disk import colours
from hnnbook.evidence.chapter import Chapter
from hnnbook.evidence.results import Results
from hnnbook.report.intervals import Interval, mean_interval
from hnnbook.report.markup import Html, bullets, figure, paragraph
from hnnbook.report.style import legend_below, literal, panel
from hnnbook.studies.causes_study import STEPS

#: For each step, what it adds on each task that has it.
Gains = dict[str, dict[str, Interval]]
_MARKERS = "osD^v"


def by_cause() -> Html:
    results = causes.load(Chapter.model_validate({}))["walk"]
    gains = _gains(results)
    shown = figure(
        _panel(gains, results.tasks),
        caption="What each step adds to the one above it, with the 95% interval of that "
        f"difference, paired by seed. {results.scale}",
        alt="Points with error bars about a line at zero: a row for each step of the method, and "
        "in it a point for each task.",
    )
    return (
        shown
        + paragraph("A gain or a loss is clear if its whole interval lies on one side of zero.")
        + bullets(reading(step, list(tasks.values())) for step, tasks in gains.items())
    )


def reading(step: str, gains: list[Interval]) -> str:
    """
    >>> reading("SAM", [Interval(1.0, 0.5, 1.5, 3), Interval(-0.2, -0.9, 0.5, 3)])
    'SAM adds -0.2 to +1.0 points. Of 2 tasks, it clearly gains on 1 and clearly loses on 0.'
    """
    means, signs = [gain.mean for gain in gains], [gain.sign for gain in gains]
    return (
        f"{step} adds {min(means):+z.1f} to {max(means):+z.1f} points. Of {len(gains)} tasks, it "
        f"clearly gains on {signs.count(1)} and clearly loses on {signs.count(-1)}."
    )


def _gains(results: Results) -> Gains:
    gains: Gains = {step: {} for step in STEPS}
    for task in results.tasks:
        for step, by_seed in causes.steps(results, task):
            gains[step][task] = mean_interval(by_seed)
    return {step: tasks for step, tasks in gains.items() if tasks}


def _panel(gains: Gains, tasks: list[str]) -> Axes:
    axes = panel("Points of test accuracy added", "", size=(4.6, 6.0))
    offsets = np.linspace(-0.3, 0.3, len(tasks))
    for task, offset, colour, marker in zip(tasks, offsets, colours(len(tasks)), cycle(_MARKERS)):
        rows = {row: step[task] for row, step in enumerate(gains.values()) if task in step}
        axes.errorbar(
            [gain.mean for gain in rows.values()],
            [row + offset for row in rows],
            xerr=[gain.margin for gain in rows.values()],
            fmt=marker,
            markersize=4,
            color=colour,
            label=literal(task, 48),
        )
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(gains)), gains)
    axes.set_yticks(np.arange(0.5, len(gains)), minor=True)
    axes.grid(False, axis="y")
    axes.grid(True, axis="y", which="minor")
    axes.set_ylim(len(gains) - 0.5, -0.5)
    legend_below(axes, columns=1)
    return axes
