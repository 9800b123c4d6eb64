"""A chapter's search for each arm's learning rate, and the table of what it found."""

from collections.abc import Callable, Sequence

import pandas as pd

from hnnbook.evidence.cells import run_of
from hnnbook.evidence.chapter import Chapter
from hnnbook.evidence.measures import TRAIN_ACCURACY
from hnnbook.evidence.results import Results
from hnnbook.report.markup import Cell, Html, folded, table
from hnnbook.studies.arms import Arm
from hnnbook.studies.tuning import TRIAL_SEED, Score, Search, validation_accuracy
from hnnlib.errors import SettingsError


def rate_and_score(chapter: Chapter, arms: Sequence[Arm]) -> tuple[Callable[[Arm], float], Score]:
    """Where an arm's search starts, and a score that trains the trials that have no record."""
    if "lr" in chapter.settings or any("lr" in arm.overrides for arm in arms):
        raise SettingsError("settings holds lr, which this chapter tunes. Leave it out.")
    unseeded = Chapter.model_validate(chapter.model_dump(exclude={"seeds"}))

    def score(arms: Sequence[Arm]) -> list[float]:
        found = (unseeded if arms[0].task.seeds == (TRIAL_SEED,) else chapter).results(arms)
        each = (found.rows(arm.task.name, arm.name).index for arm in arms)
        return [validation_accuracy([found.runs[i] for i in rows]) for rows in each]

    return lambda arm: chapter.plan(arm.settings).settings.lr or 0.0, score


def _rate(arm: Arm, search: Search) -> str:
    rate, searched = arm.settings["lr"], search.arm.settings["lr"]
    remarks = f", in place of {searched:.3g}" * (rate != searched) + ", at an edge" * search.at_edge
    return f"{rate:.3g}{remarks}"


def rates_table(searches: Sequence[Search], arms: Sequence[Arm], results: Results) -> Html:
    lines = []
    for search, arm in zip(searches, arms, strict=True):
        rows = results.rows(arm.task.name, arm.name)
        low, high = (search.rate(end(search.scores)) for end in (min, max))
        lines.append(
            {
                "Task": arm.task.name,
                "Arm": Cell(arm.name, run_of(rows)),
                "Rate": _rate(arm, search),
                "Tried": f"{len(search.scores)}, from {low:.3g} to {high:.3g}",
                TRAIN_ACCURACY.label: TRAIN_ACCURACY.by_seed(results, rows).mean(skipna=False),
                "Final c": rows.c.median(),
            }
        )
    formats = {TRAIN_ACCURACY.label: ".1f", "Final c": ".2g"}
    caption = f"Each arm's learning rate. {results.scale}"
    listing = table(pd.DataFrame(lines), caption=caption, formats=formats)
    return folded("The rates, and how well each arm fits", listing) + results.provenance()
