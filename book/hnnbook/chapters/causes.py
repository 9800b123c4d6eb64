"""The gain split by cause, and the verdicts that follow once every arm is tuned."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import pandas as pd
from matplotlib.axes import Axes

from hnnbook import published
from hnnbook.chapters.tuned_tables import BASELINES, BEST_FIXED_C
from hnnbook.evidence import caveats, comparison
from hnnbook.evidence.cells import mean_cell, run_of
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.measures import ACCURACY
from hnnbook.evidence.paired import by_case, compare
from hnnbook.evidence.rates import rate_and_score, rates_table
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.roles import Side
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim, Finding, pooled
from hnnbook.report.intervals import mean_interval
from hnnbook.report.markup import Html, figure, table
from hnnbook.report.style import PALETTE, panel, wrapped
from hnnbook.studies import causes_study as study
from hnnbook.studies.arms import Arm, Task, objective_name
from hnnbook.studies.causes_study import FLAT_CONTROL, LEARNED, NEVER_MOVED, PRINTED

#: A statement, the arm that it says is more accurate, and the other.
Control = tuple[str, str, Side]
_GAIN, _LOSS = PALETTE["Clipped HNN + SAM"], PALETTE["Learned c"]
_WHOLE = "All the steps"
_SETTINGS = {
    4: "on long tails",
    3: "on balanced data",
    7: "under noisy labels",
    8: "in few-shot learning",
}
_LONG_TAIL_CONTROLS: list[Control] = [
    ("On long tails, it beats the flat control", PRINTED, FLAT_CONTROL),
    ("It beats SAM alone there, at c = 1", PRINTED, NEVER_MOVED),
    ("It beats SAM at the best fixed c there", PRINTED, BEST_FIXED_C),
]
_CONTROLS: list[Control] = [
    ("It beats the best fixed c over all the settings", PRINTED, BEST_FIXED_C),
    ("c = 1 beats the flat clipped head", NEVER_MOVED, FLAT_CONTROL),
    ("hnnlib's learned c beats that head", LEARNED, FLAT_CONTROL),
    ("It beats never moving c", LEARNED, NEVER_MOVED),
    ("It beats the best fixed c", LEARNED, BEST_FIXED_C),
]


def tune(chapter: Chapter, arms: Sequence[Arm] | None = None) -> study.Tuned:
    """Each arm's learning rate, and the printed algorithm's constants. Missing runs train."""
    if arms is None:
        (arms,) = chapter.kept(walk=study.WALK).values()
    return study.tuned(arms, *rate_and_score(chapter, arms), chapter.keeps)


def load(chapter: Chapter, tuned: study.Tuned | None = None) -> Parts:
    tuned = tuned or tune(chapter)
    trained = chapter.model_copy(update={"recompute": False})  # tuning has just done so
    parts = trained.parts(walk=tuned.arms, heirs=tuned.heirs, constants=tuned.constants)
    heirs = parts.pop("heirs")
    return parts | {"every task": parts["walk"].joined(heirs)}


def on_long_tails(results: Results) -> Results:
    return results.where(task=lambda name: results.by_name[name].is_long_tailed)


def claims(parts: Parts) -> list[Claim]:
    every = parts["every task"]
    return [
        *(over_the_baseline(every, number, "clipped") for number in _SETTINGS),
        *controls(on_long_tails(every), "Table 4", _LONG_TAIL_CONTROLS),
        *controls(every, "Tables 3 to 8", _CONTROLS),
    ]


def controls(results: Results, source: str, pairs: Iterable[Control]) -> list[Claim]:
    return [
        comparison.control(results, statement, source, finding(results, first, second))
        for statement, first, second in pairs
    ]


def over_the_baseline(results: Results, number: int, head: str) -> Claim:
    """The paper's own claim, on the tasks of its table of that number."""
    tasks = [name for name in results.tasks if _table(results.by_name[name]) == number]
    own = results.where(task=tasks.__contains__)
    called, arm, in_the_paper = BASELINES[head]
    gains = published.over_baseline(number, in_the_paper)
    return own.claim(
        f"With Eq. 132, the method beats {called} {_SETTINGS[number]}",
        f"Table {number}",
        published.span(gains.drop("ImageNet", errors="ignore")),
        finding(own, PRINTED, arm),
    )


def _table(task: Task) -> int:
    """The number of the paper's table that has such tasks."""
    if task.is_long_tailed:
        return 4
    return 7 if "noise" in task.settings else 8 if "shots" in task.settings else 3


def finding(results: Results, first: str, second: Side) -> Finding:
    """One task, or the long tails of one objective, can carry the mean, so it is also left out."""
    found, kinds = compare(results, [(first, second)]), defaultdict(list)
    for case, gains in [] if found.gaps is None else by_case(found.gaps.dropna(axis=1)):
        task = results.by_name[case.task]
        is_baseline = task.is_long_tailed and "objective" in task.settings
        kinds[objective_name(task.settings) if is_baseline else task.name].append(gains)
    if len(kinds) < 3:
        return found
    largest = max(kinds, key=lambda kind: abs(sum(gains.mean() for gains in kinds[kind])))
    rest = pd.concat([gains for kind in kinds if kind != largest for gains in kinds[kind]], axis=1)
    return found.noting(f"Without {largest}, which weighs the most: {pooled(rest):+z.2f}")


STUDY = Study(
    {"walk": study.WALK},
    "Each step against the one before it, once every arm has its own learning rate. Then the "
    "printed algorithm, against a clipped HNN, and against SAM at a few fixed c. The rates "
    "then serve the other tasks of each table.",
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
