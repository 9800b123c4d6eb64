"""Each arm of a task against one of them, seed by seed."""

from collections.abc import Iterator, Mapping

import pandas as pd

from hnnbook.evidence import caveats
from hnnbook.evidence.measures import ACCURACY
from hnnbook.evidence.results import Results
from hnnbook.evidence.verdicts import Finding, judge
from hnnbook.report.frames import paired_difference, summarise
from hnnbook.report.intervals import Interval
from hnnbook.report.markup import Html, bullets, paragraph, table

#: One arm stands in for another if its mean accuracy is at most this many points lower.
TOLERANCE = 0.5


def gaps(results: Results, task: str, reference: str) -> Iterator[tuple[str, Interval | None]]:
    """Every other arm's accuracy minus the reference's. None where a run was lost."""
    for variant, rows in results.rows(task).groupby("variant", sort=False):
        if variant != reference:
            yield str(variant), paired_difference(rows, results.rows(task, reference))


def differences(results: Results, first: str, second: str) -> pd.DataFrame:
    """The first arm's accuracy minus the second's: a column a task, and a row a seed of both."""
    return pd.DataFrame(
        {task: ACCURACY.advantage(results, *rows) for task, rows in _paired(results, first, second)}
    )


def between(results: Results, first: str, second: str) -> Finding:
    """Whether the first arm is the more accurate, with what else could explain it."""
    cases = [rows for _, rows in _paired(results, first, second)]
    return judge(differences(results, first, second)).noting(*caveats.of(cases))


def _paired(results: Results, first: str, second: str) -> Iterator[tuple[str, caveats.Case]]:
    for task in results.tasks:
        one, other = results.rows(task, first), results.rows(task, second)
        if not (one.empty or other.empty) and (seeds := set(one.seed) & set(other.seed)):
            yield task, (one[one.seed.isin(seeds)], other[other.seed.isin(seeds)])


def trails(gap: Interval | None) -> bool:
    """Whether a run was lost, or the mean is more than `TOLERANCE` lower."""
    return gap is None or gap.mean < -TOLERANCE


def gap_text(gap: Interval | None) -> str | None:
    return None if gap is None else f"{gap:+z.2f}"


def contrasts(
    results: Results, reference: str, extra: Mapping[str, tuple[str, str]] | None = None
) -> Html:
    """For each task, a table and a reading of it. `extra` maps headings to a metric and format."""
    shown = Html()
    for task in results.tasks:
        rows, found = results.rows(task), dict(gaps(results, task, reference))
        frame = pd.DataFrame({"Test accuracy (%)": summarise(rows, "variant").text})
        frame["Difference"] = [gap_text(found.get(name)) for name in frame.index]
        for heading, (metric, spec) in (extra or {}).items():
            if metric in rows and rows[metric].notna().any():
                means = rows.groupby("variant", sort=False)[metric].mean(skipna=False)
                frame[heading] = means.map(f"{{:{spec}}}".format, na_action="ignore")
        caption = f"{task}. Differences are from “{reference}”, paired by seed."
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
    short = falls_short(results, reference)
    lines = [
        {
            "Arm": name,
            "Does as well on": f"{list(tasks.values()).count(False)} of {len(tasks)} tasks",
            "Falls short on": "; ".join(task for task, fails in tasks.items() if fails) or None,
        }
        for name, tasks in short.items()
    ]
    always = "; ".join(name for name, tasks in short.items() if not any(tasks.values()))
    reading = paragraph(f"{always or 'none'}.", lead="As good on every task that it ran on:")
    return reading + table(pd.DataFrame(lines), caption=f"Each arm against “{reference}”.")
