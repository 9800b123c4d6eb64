"""The figures that Fan et al. print, shown so that nobody takes them for ours."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from hnnbook.layout import wide
from hnnbook.report.markup import Html, table

#: For a claim whose evidence is a plot or a garbled table.
DIRECTION_ONLY = "a direction only"
#: Section 7.1's relative δ, of features that it does not name.
DELTA = {"CIFAR-10": 0.25, "CIFAR-100": 0.22}
#: Section 7.3.1: sharpness at ρ = 0.1 of a clipped ResNet-18 on CIFAR-100.
SHARPNESS = {"sgd": 0.45, "sam": 0.29, "ours": 0.09}
#: Section 7.3.1: GL-Mixture's top eigenvalue on CIFAR-100-LT, by imbalance.
TOP_EIGENVALUE = {100: 694, 200: 809}


def rows(number: int, **wanted: Any) -> pd.DataFrame:
    """The entries of a table that have the `wanted` values. A list allows each of its own."""
    found = _table(number).copy()
    for column, value in wanted.items():
        found = found[found[column].isin(value if isinstance(value, list) else [value])]
    return found


@cache
def _table(number: int) -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name(f"table_{number:02}.csv"))


def entries(number: int, **wanted: Any) -> list[dict[Any, Any]]:
    """The same `rows`, each with its `text` as it is printed."""
    found = rows(number, **wanted)
    text = found.value.map("{:.2f}".format if number != 14 else "{:.0f}".format)
    if "std" in found:
        text += found["std"].map(" ± {:.2f}".format).where(found["std"].notna(), "")
    return found.assign(text=text).to_dict("records")


def gains(number: int, pairs: Iterable[tuple[Any, Any]], by: Sequence[str], kind: str) -> pd.Series:
    """For each pair of values in the column `kind`: the first's entries minus the second's."""
    value = rows(number).pivot(index=list(by), columns=kind, values="value")
    return pd.concat([value[first] - value[second] for first, second in pairs]).dropna()


def over_baseline(number: int, *heads: str) -> pd.Series:
    """What the method gains in Table 3, 4, 7 or 8, over the same heads without it.

    >>> round(float(over_baseline(4, "C-HNNs")["CIFAR100-LT", 100, "DRW"]), 2)
    3.48
    """
    if number == 4:
        cells = ["dataset", "imbalance_ratio", "baseline"]
        return gains(4, [(f"{head}+Ours", head) for head in heads], cells, "variant")
    if number == 7:
        names = [f"{baseline}+{head}" for baseline in ("EMLC", "GENKL") for head in heads]
        return gains(7, [(f"{name}+Ours", name) for name in names], ["dataset"], "method")
    cells = ["dataset", {3: "backbone", 8: "shots"}[number]]
    return gains(number, [(f"Ours+{head}", head) for head in heads], cells, "method")


def span(values: Iterable[float], unit: str = "points", spec: str = "+.2f") -> str:
    """The range of some published figures.

    >>> span([2.5, -1, 0])
    '-1.00 to +2.50 points'
    """
    ordered = sorted(values)
    ends = dict.fromkeys(format(value, spec) for value in (ordered[0], ordered[-1]))
    return f"{' to '.join(ends)} {unit}".strip()


def show(
    number: int, index: Sequence[str], columns: Sequence[str], caption: str, **wanted: Any
) -> Html:
    """A table's entries, with `index` down the side and `columns` across the top."""
    found = pd.DataFrame(entries(number, **wanted))
    cells = found.assign(row=_names(found, index), to=_names(found, columns))
    frame = wide(cells.set_index(["row", "to"]).text)
    return set_apart(frame.rename_axis(_heading(index)), f"Table {number}. {caption}")


def set_apart(frame: pd.DataFrame, caption: str) -> Html:
    shown = table(frame, caption=f"Published by Fan et al., and not measured here. {caption}")
    return Html(f'<div class="hnn-published">{shown.markup}</div>\n', shown.text)


def _names(found: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    def name(row: pd.Series) -> str:
        return ", ".join(_LABELS.get(column, "{}").format(row[column]) for column in columns)

    return found.apply(name, axis="columns")


def _heading(columns: Sequence[str]) -> str:
    return ", ".join(_HEADINGS.get(name, name) for name in columns).capitalize()


_LABELS = {
    "imbalance_ratio": "ratio {}",
    "shots": "{}-shot",
    "curvature": "c = {:g}",
    "rho_hat": "ρ = {:g}",
    "inner_iterations": "T = {}",
    "metric": "Accuracy (%)",
}
_HEADINGS = {"rho_hat": "radius", "inner_iterations": "period", "dataset": "data"}
