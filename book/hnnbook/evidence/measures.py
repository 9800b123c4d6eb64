"""The numbers by which arms are compared, read from their records."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hnnbook.evidence.cells import mean_cell, run_of
from hnnbook.evidence.results import Results
from hnnbook.report.markup import Cell
from hnnlib.experiments.store.records import Run

#: The radius at which the paper's text quotes a sharpness.
QUOTED_RADIUS = 0.1


class NotMeasured(Exception):
    """The run completed, but a diagnostic of it failed."""


@dataclass(frozen=True)
class Measure:
    label: str
    read: Callable[[Run], Any]
    #: None for a positive quantity that is better when lower, and is compared by its ratio.
    unit: str | None = "points"
    spec: str = ".2f"

    @property
    def compared(self) -> str:
        return f"{self.label}{', as a ratio' * (self.unit is None)}."

    def of(self, run: Run) -> float:
        try:
            value = self.read(run)
        except NotMeasured:
            return math.nan
        return float(value) if value is not None and math.isfinite(value) else math.nan

    def by_seed(self, results: Results, rows: pd.DataFrame) -> pd.Series:
        """NaN stands for a run that was lost."""
        values = {run.settings["seed"]: self.of(run) for run in results.completed(rows)}
        seeds = rows.seed.to_numpy()
        return pd.Series([values.get(seed, math.nan) for seed in seeds], seeds, dtype=float)

    def cell(self, results: Results, rows: pd.DataFrame, note: str = "") -> Cell:
        """An arm's mean and its interval, for a table."""
        return mean_cell(self.by_seed(results, rows), self.spec, run_of(rows), note)

    def advantage(self, results: Results, first: pd.DataFrame, second: pd.DataFrame) -> pd.Series:
        """By seed, and above 0 where the `first` rows are better."""
        a, b = (self.by_seed(results, rows) for rows in (first, second))
        return a - b if self.unit is not None else log_ratio(b, a)


def log_ratio(over: pd.Series, under: pd.Series) -> pd.Series:
    """NaN unless both are positive."""
    return (over.where(over > 0) / under.where(under > 0)).map(math.log)


def diagnostic(run: Run, *names: str) -> dict[str, Any]:
    """The first of `names` that the run has."""
    result = next((run.diagnostics[name] for name in names if name in run.diagnostics), None)
    if result is None or "error" in result:
        raise NotMeasured
    return result


def metric(label: str, name: str, spec: str = ".2f") -> Measure:
    """One of a record's results, which not every run need have."""
    return Measure(label, lambda run: run.metrics.get(name), spec=spec)


def eigenvalues(run: Run) -> list[float]:
    return diagnostic(run, "spectrum_128", "spectrum")["eigenvalues"]


def _sharpness(run: Run) -> float:
    curve = diagnostic(run, "sharpness")
    return curve["sharpness"][curve["radii"].index(QUOTED_RADIUS)]


ACCURACY = Measure("Test accuracy (%)", lambda run: run.metrics["accuracy"])
TRAIN_ACCURACY = Measure("Training accuracy (%)", lambda run: run.metrics["train_accuracy"])
TEST_LOSS = Measure("Test loss", lambda run: run.metrics["nll"], None, ".3f")
SHARPNESS = Measure(f"Sharpness at ρ = {QUOTED_RADIUS}", _sharpness, None, ".3g")
TOP_EIGENVALUE = Measure("Top eigenvalue", lambda run: eigenvalues(run)[0], None, ".3g")
