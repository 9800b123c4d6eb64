"""From a DataFrame of runs to a table: means over seeds, beside the published numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hnnbook import published
from hnnbook.report.intervals import mean_interval

_HEADINGS = {"imbalance": "ratio {:g}", "shots": "{:g}-shot", "dim": "dimension {:g}"}


def mean_over_seeds(
    runs: pd.DataFrame, by: Sequence[str], metric: str = "accuracy", spec: str = ".2f"
) -> pd.Series:
    """Return each group's mean and its 95% interval as text, or the reason why it has none.

    A run that diverged or failed leaves its group no mean, since the rest would flatter it. Where
    `by` would mix scales or tasks, the methods' names say which is which.
    """
    if runs.get("scale", pd.Series()).nunique() > 1 and not {"task", "network"} & set(by):
        runs = _told_apart(runs, runs.scale != runs.scale.iloc[0], runs.scale)
    runs = _told_apart(runs, runs.duplicated([*by, "seed"], keep=False).to_numpy(), runs.case)

    def text(group: pd.DataFrame) -> str:
        if len(lost := group.status[group.status.isin(["diverged", "failed"])]):
            return f"{len(lost)} of {len(group)} {lost.iloc[0]}"
        if (done := group[group.status == "completed"]).empty:
            return group.status.iloc[0]
        if done.seed.duplicated().any():
            raise ValueError(f"Runs with the same {', '.join(by)} repeat a seed. Group by more.")
        values = done.reindex(columns=[metric])[metric].astype(float).dropna()
        return format(mean_interval(values), spec) if len(values) else "not measured"

    cells = {key: text(group) for key, group in runs.groupby(list(by), sort=False, dropna=False)}
    index = pd.MultiIndex.from_tuples(list(cells), names=list(by))
    return pd.Series(list(cells.values()), index, dtype=object)


def beside_published(
    measured: pd.Series, theirs: int | pd.Series, *, whole: bool = True
) -> pd.Series:
    """Add the paper's numbers in parentheses: all of them, or only those of the measured cells.

    `theirs` is the number of its table, or its numbers as text, indexed like `measured`.
    """
    if isinstance(theirs, int):
        theirs = published.table(theirs).set_index(list(measured.index.names)).text
    ours, quoted = measured.to_dict(), theirs.to_dict()
    keys: list[Any] = list(ours | quoted if whole else ours)
    texts = [f"{ours.get(k, '')} ({quoted[k]})".strip() if k in quoted else ours[k] for k in keys]
    return pd.Series(texts, pd.MultiIndex.from_tuples(keys, names=measured.index.names), object)


def wide(cells: pd.Series, *across: str) -> pd.DataFrame:
    """Return a table with the levels `across` as its columns, and the others as its rows' names.

    Unlike `unstack`, it keeps the order of appearance.

    >>> index = pd.MultiIndex.from_tuples([("SGD", 5), ("SAM", 1)], names=["method", "shots"])
    >>> wide(pd.Series(["70.1", "52.3"], index), "shots").to_dict()
    {'5-shot': {'SGD': '70.1', 'SAM': ''}, '1-shot': {'SGD': '', 'SAM': '52.3'}}
    """
    down = [str(name) for name in cells.index.names if name not in across]
    labels = cells.index.to_frame().apply(_headings)
    rows = [", ".join(filter(None, row)) for row in labels[down].itertuples(index=False)]
    columns = list(labels[list(across)].itertuples(index=False, name=None))
    table = pd.DataFrame("", list(dict.fromkeys(rows)), range(len(set(columns))), dtype=object)
    order = list(dict.fromkeys(columns))
    order.sort(key=lambda column: [each[0] for each in columns].index(column[0]))
    for row, column, cell in zip(rows, columns, cells, strict=True):
        table.loc[row, order.index(column)] = cell
    heads = pd.MultiIndex.from_tuples(order, names=[None] * len(across))
    return table.set_axis(heads if len(across) > 1 else heads.get_level_values(0), axis="columns")


def _told_apart(runs: pd.DataFrame, which: Any, label: pd.Series) -> pd.DataFrame:
    return runs.assign(method=np.where(which, runs.method + " (" + label + ")", runs.method))


def _headings(level: pd.Series) -> pd.Series:
    return level.map(_HEADINGS.get(str(level.name), "{}").format)
