"""Each arm of a task against one of them, seed by seed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd

from hnnbook.evidence import caveats
from hnnbook.evidence.caveats import TOLERANCE
from hnnbook.evidence.cells import mean_cell, run_of
from hnnbook.evidence.measures import ACCURACY
from hnnbook.evidence.results import Results
from hnnbook.report.frames import paired_difference, summarise
from hnnbook.report.intervals import Interval
from hnnbook.report.markup import Cell, Html, bullets, paragraph, table
from hnnlib.errors import SettingsError


def gaps(results: Results, task: str, reference: str) -> Iterator[tuple[str, Interval | None]]:
    """Every other arm's accuracy minus the reference's. None where a run was lost."""
    if results.rows(task, reference).empty:
        raise SettingsError(f"{task} is compared with the arm {reference!r}, which was left out.")
    for variant, rows in results.rows(task).groupby("variant", sort=False):
        if variant != reference:
            yield str(variant), paired_difference(rows, results.rows(task, reference))


def trails(gap: Interval | None) -> bool:
    """Whether a run was lost, or the mean is more than `TOLERANCE` lower."""
    return gap is None or gap.mean < -TOLERANCE


def gap_text(gap: Interval | None) -> str | None:
    return None if gap is None else f"{gap:+z.2f}"


def gap_cell(results: Results, first: pd.DataFrame, second: pd.DataFrame) -> Cell | None:
    """The first arm's accuracy minus the second's, unless a run was lost."""
    found = ACCURACY.advantage(results, first, second)
    return mean_cell(found, "+z.2f", run_of(first)) if found.notna().all() else None


def accuracy_cell(results: Results, rows: pd.DataFrame, note: str = "") -> Cell:
    """An arm's accuracy, or how its runs were lost."""
    return replace(ACCURACY.cell(results, rows, note), text=summarise(rows, "variant").text.iloc[0])


def undecided(results: Results) -> Html:
    """Names the tasks that a tally of "as good as" leaves out."""
    shown = Html()
    for task, why in results.undecidable().items():
        advice = f"{why}. A difference of {TOLERANCE} points cannot show there."
        shown += paragraph(advice, lead=f"No verdict on {task}.")
    return shown


def decidable(results: Results) -> Results:
    left_out = results.undecidable()
    return results.where(task=lambda name: name not in left_out)


def contrasts(
    results: Results, reference: str, extra: Mapping[str, tuple[str, str]] | None = None
) -> Html:
    """For each task, a table and a reading of it. `extra` maps headings to a metric and format."""
    shown = Html()
    for task in results.tasks:
        rows, found = results.rows(task), dict(gaps(results, task, reference))
        arms = dict(iter(rows.groupby("variant", sort=False)))
        frame = pd.DataFrame(
            {
                ACCURACY.label: {name: accuracy_cell(results, each) for name, each in arms.items()},
                "Difference": {n: gap_cell(results, arms[n], arms[reference]) for n in found},
            }
        )
        for heading, (metric, spec) in (extra or {}).items():
            if metric in rows and rows[metric].notna().any():
                means = rows.groupby("variant", sort=False)[metric].mean(skipna=False)
                frame[heading] = means.map(f"{{:{spec}}}".format, na_action="ignore")
        caption = f"{task}. Differences are from “{reference}”, paired by seed."
        caption += f" {results.where(task=task).scale}"
        if unlike := caveats.unlike_fit([[each for _, each in rows.groupby("variant")]]):
            caption += f" {unlike}."
        shown += table(frame.rename_axis("Arm"), caption=caption) + _reading(found)
    return shown + results.provenance()


def _reading(found: Mapping[str, Interval | None]) -> Html:
    headings = {1: "Better", -1: "Worse", 0: "No clear difference", None: "A run was lost"}
    groups: dict[int | None, list[str]] = {sign: [] for sign in headings}
    for name, gap in found.items():
        groups[None if gap is None else gap.sign].append(name)
    return bullets(
        f"{headings[sign]}: {'; '.join(names)}." for sign, names in groups.items() if names
    )


def falls_short(results: Results, reference: str) -> dict[str, dict[str, bool]]:
    """By arm and task: whether it `trails` the reference."""
    short: dict[str, dict[str, bool]] = {}
    for task in results.tasks:
        if not (results.rows(task, reference).status == "completed").all():
            continue
        for name, gap in gaps(results, task, reference):
            short.setdefault(name, {})[task] = trails(gap)
    return short


def as_good(results: Results, reference: str) -> Html:
    if not (short := falls_short(decidable(results), reference)):
        return undecided(results)
    lines = [
        {
            "Arm": Cell(name, run_of(results.frame[results.frame.variant == name])),
            "Does as well on": f"{list(tasks.values()).count(False)} of {len(tasks)} tasks",
            "Falls short on": "; ".join(task for task, fails in tasks.items() if fails) or None,
        }
        for name, tasks in short.items()
    ]
    always = "; ".join(name for name, tasks in short.items() if not any(tasks.values()))
    reading = paragraph(f"{always or 'none'}.", lead="As good on every task that it ran on:")
    caption = f"Each arm against “{reference}”. {results.scale}"
    return undecided(results) + reading + table(pd.DataFrame(lines), caption=caption)
