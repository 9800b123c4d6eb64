"""Run records as data frames, and summaries over seeds that hide no lost run."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from hnnbook.report.intervals import Interval, mean_interval, paired_interval
from hnnbook.report.style import arm
from hnnlib.experiments.executors.grids import Failure
from hnnlib.experiments.store.records import Run

#: Settings that training moves. Their plain names are kept for the final values.
_STARTING_VALUES = {"c": "initial_c", "clip": "initial_clip"}


def to_frame(runs: Iterable[Run | Failure]) -> pd.DataFrame:
    """One row for each run: `id`, `arm`, `status`, `problem`, `seconds`, settings and metrics.

    `status` is "completed", "diverged" or "failed", and only a completed run has metrics. pandas
    skips the gaps in silence, so average with `summarise` and `paired_difference`, which do not.
    The settings `c` and `clip` are named `initial_c` and `initial_clip`. Options are JSON text,
    so that any setting can be grouped by.
    """
    frame = pd.DataFrame([_row(run) for run in runs])
    absent = [name for name in ("accuracy", "nll", "c") if name not in frame]
    return frame.assign(**dict.fromkeys(absent, float("nan")))


def _row(run: Run | Failure) -> dict[str, Any]:
    row = {"id": run.id, "arm": arm(run.settings), "status": "failed", "problem": None}
    row |= {_STARTING_VALUES.get(name, name): _hashable(v) for name, v in run.settings.items()}
    if isinstance(run, Failure):
        return row | {"problem": run.message, "seconds": None}
    row |= {"status": run.status, "seconds": run.provenance["seconds"]}
    if run.divergence is not None:
        return row | {"problem": f"step {run.divergence.step}: {run.divergence.reason}"}
    return row | run.metrics


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, sort_keys=True, default=str)
    return tuple(value) if isinstance(value, list) else value


def summarise(
    frame: pd.DataFrame, by: str | Sequence[str] = "arm", metric: str = "accuracy", spec: str = ""
) -> pd.DataFrame:
    """For each group of seeds: `mean`, `low`, `high`, `runs`, `lost`, and `text` for a table.

    A group in which any run diverged or failed has no mean, and its `text` says why. `spec`
    formats the numbers in `text`.
    """
    keys = [by] if isinstance(by, str) else list(by)
    rows = []
    for key, group in frame.groupby(keys, sort=False, dropna=False):
        values, lost = _by_seed(group, metric), group.status[group.status != "completed"]
        row = dict(zip(keys, key, strict=True)) | {"runs": len(group), "lost": len(lost)}
        if len(lost):
            row["text"] = f"{len(lost)} of {len(group)} {' or '.join(sorted(set(lost)))}"
        else:
            interval = mean_interval(values)
            row |= interval._asdict() | {"text": format(interval, spec)}
        rows.append(row)
    columns = [*keys, "mean", "low", "high", "runs", "lost", "text"]
    return pd.DataFrame(rows, columns=columns).set_index(keys)


def paired_difference(
    first: pd.DataFrame, second: pd.DataFrame, metric: str = "accuracy"
) -> Interval | None:
    """`paired_interval` of two sets of rows, matched by seed. None if any run was lost."""
    a, b = _by_seed(first, metric), _by_seed(second, metric)
    if list(a.index) != list(b.index):
        raise ValueError(f"The seeds differ: {list(a.index)} and {list(b.index)}.")
    if any((rows.status != "completed").any() for rows in (first, second)):
        return None
    return paired_interval(a, b)


def _by_seed(rows: pd.DataFrame, metric: str) -> pd.Series:
    if rows.seed.duplicated().any():
        raise ValueError(
            f"These runs repeat a seed ({rows.seed.tolist()}), so they differ in another setting. "
            "Group or select by that setting too."
        )
    return rows.set_index("seed")[metric].sort_index()
