"""The numbers that Fan et al. publish in their Tables 2 to 14."""

from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

_COLUMNS = {"dataset": "data", "backbone": "network", "imbalance_ratio": "imbalance"}
_VARIANTS = {"Euclidean": "ENNs", "HNNs+Ours": "Ours+HNNs", "C-HNNs+Ours": "Ours+C-HNNs"}


def rows(number: int, **wanted: Any) -> pd.DataFrame:
    """The entries of a table that have the `wanted` values. A list allows each of its own."""
    found = _table(number).copy()
    for column, value in wanted.items():
        found = found[found[column].isin(value if isinstance(value, list) else [value])]
    return found


@cache
def _table(number: int) -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name(f"table_{number:02}.csv"))


def table(number: int) -> pd.DataFrame:
    """Return a table with a row for each value, under the names that the book's runs have.

    >>> table(4).iloc[-1][["data", "baseline", "method", "text"]].tolist()
    ['CIFAR-100-LT', 'GL-Mixture', 'Ours+C-HNNs', '62.80']
    """
    found = rows(number).rename(columns=_COLUMNS)
    found["data"] = found.data.str.replace("CIFAR", "CIFAR-")
    found["text"] = found.value.map("{:.2f}".format)
    if "std" in found:
        found["text"] += found["std"].map(" ± {:.2f}".format).where(found["std"].notna(), "")
    if number == 4:
        found["method"] = found.variant.replace(_VARIANTS)
    elif number == 7:  # such as "GENKL+HNNs+Ours", among the names of other authors' methods
        parts = found.method.str.extract(r"^(EMLC|GENKL)\+?(.*)")
        found["baseline"] = parts[0].replace("GENKL", "GenKL").fillna("")
        found["method"] = parts[1].replace(_VARIANTS | {"": "ENNs"}).fillna(found.method)
    elif number in (9, 10):
        fixed = found.curvature.map("c = {:g}".format)
        found["method"] = found.method.where(found.method == "Ours", fixed)
    elif number == 11:
        found["method"] = found.rho_hat.map("Radius {:g}".format)
    elif number == 12:
        found["method"] = found.inner_iterations.map("T = {}".format)
    return found


def gains(number: int, first: str, second: str, **wanted: Any) -> pd.Series:
    """Return one method's published value minus another's, in each cell of the table."""
    values = by_method(number, **wanted).reindex(columns=[first, second])
    return (values[first] - values[second]).dropna()


def cost_ratios(number: int) -> pd.Series:
    """Return the cost of the paper's method over that of C-HNNs, in Table 13 or 14."""
    return by_method(number)["Ours"] / by_method(number)["C-HNNs"]


def by_method(number: int, **wanted: Any) -> pd.DataFrame:
    """Return a table with a row for each task and a column for each method."""
    found = table(number).loc[rows(number, **wanted).index]
    cell = [name for name in ("data", "network", "imbalance", "baseline", "shots") if name in found]
    return found.pivot_table("value", cell, "method", sort=False)
