"""A table's figures, each of which leads to the runs behind it."""

import pandas as pd

from hnnbook.evidence.judging import Case
from hnnbook.report.intervals import mean_interval
from hnnbook.report.markup import Cell


def run_of(rows: pd.DataFrame) -> str:
    """The first of these runs that left a record. The site shows it with its arm's other seeds."""
    recorded = (name for name, end in zip(rows.id, rows.status, strict=True) if end != "failed")
    return next(recorded, "")


def case(task: str, part: str, *arms: pd.DataFrame) -> Case:
    """The comparison of these arms."""
    return Case(task, part, tuple(Cell(rows.title.iloc[0], run_of(rows)) for rows in arms))


def mean_text(values: pd.Series, spec: str) -> str:
    lost = int(values.isna().sum())
    return f"{lost} of {len(values)} lost" if lost else format(mean_interval(values), spec)


def mean_cell(values: pd.Series, spec: str, run: str, note: str = "") -> Cell:
    """The mean of values by seed, with each of them under the pointer."""
    each = (
        f"Seed {seed}: {'lost' if pd.isna(v) else format(v, spec)}" for seed, v in values.items()
    )
    return Cell(mean_text(values, spec), run, "; ".join(each), note)


def final_c(rows: pd.DataFrame) -> str:
    """The median, or nothing if a run was lost."""
    return f"{rows.c.median():.2g}" if rows.c.notna().all() else ""


def with_c(text: str, rows: pd.DataFrame) -> str:
    """`text`, and the median final c unless a run was lost."""
    return str(Cell(text, note=final_c(rows)))
