"""Tables 13 and 14, from the benchmark of that name."""

import math
from dataclasses import replace
from typing import Any

import pandas as pd

from hnnbook import published
from hnnbook.chapters.speed import NETWORKS, origin, read_benchmark
from hnnbook.evidence.beside import backbone_name, method_name
from hnnbook.evidence.judging import Case
from hnnbook.evidence.verdicts import Claim, Finding, judge
from hnnbook.report.markup import Cell, Html, table
from hnnbook.studies.arms import data_name
from hnnbook.studies.controls import LEARNERS

_METHODS = ("sam", *LEARNERS)
_TABLES = {"seconds": 13, "peak_bytes": 14}
_COSTS = {"seconds": "time", "peak_bytes": "memory"}


def ratios(results: dict[str, Any], cost: str, method: str) -> pd.DataFrame:
    """The method's `cost` over plain SGD's: a column a network and its data, a row a round."""
    return pd.DataFrame(
        {
            f"{data_name(network['dataset'])}, {NETWORKS[network['backbone']]}": (
                pd.Series(network[cost][method]) / pd.Series(network[cost]["sgd"])
            )
            for network in results["networks"]
        }
    )


def _batches(results: dict[str, Any], cost: str) -> str:
    sizes = {NETWORKS[n["backbone"]]: n["batches"][_COSTS[cost]] for n in results["networks"]}
    return "on a CPU, in batches of " + ", ".join(
        f"{size} ({name})" for name, size in sizes.items()
    )


def published_ratios(cost: str) -> pd.Series:
    value = published.rows(_TABLES[cost]).set_index(["method", "dataset", "backbone"]).value
    return value["Ours"] / value["C-HNNs"]


def claims(results: dict[str, Any] | None = None) -> list[Claim]:
    results = results or read_benchmark("overhead")["results"]
    return [
        Claim(
            f"The method adds little {name} to a clipped HNN",
            f"Table {_TABLES[cost]}",
            published.span(published_ratios(cost), "times", ".2f"),
            f"At most the paper's highest ratio. Steps {_batches(results, cost)}.",
            tuple(
                _within(ratios(results, cost, method), published_ratios(cost).max())
                for method in LEARNERS
            ),
            level="timing",
        )
        for cost, name in _COSTS.items()
    ]


def _within(found: pd.DataFrame, limit: float) -> Finding:
    margins = (limit / found).map(math.log)
    if len(found) == 1:  # a count of bytes is exact, so a second round would repeat it
        margins = pd.concat([margins, margins])
    record = (Cell("The record", "overhead"),)
    rounds = -found.map(math.log).rename(columns=lambda name: Case(name, arms=record))
    figure = published.span(found.mean(), "times", ".2f")
    return Finding(judge(margins).verdict, figure, rounds.rename_axis("Round"), None)


def tables() -> Html:
    record = read_benchmark("overhead")
    shown = _table(record["results"], "seconds") + _table(record["results"], "peak_bytes")
    return shown + origin(record)


def _table(results: dict[str, Any], cost: str) -> Html:
    """In the paper's layout, with each of its pairs of rows as their ratio."""
    cells: dict[str, dict[str, Cell]] = {}
    quoted = published_ratios(cost)
    for (data, backbone), ratio in zip(quoted.index, quoted, strict=True):
        cells.setdefault(backbone, {})[f"{data}, Ours"] = Cell(published=f"{ratio:.2f}")
    for method in _METHODS:
        arm = method_name(("clipped", method)).replace("C-HNNs", "").strip("+")
        means = ratios(results, cost, method).mean()
        for network, mean in zip(results["networks"], means, strict=True):
            column = cells.setdefault(backbone_name(network["backbone"]), {})
            row = f"{network['dataset'].upper()}, {arm}"
            column[row] = replace(column.get(row, Cell()), text=f"{mean:.2f}", run="overhead")
    frame = pd.DataFrame(cells).sort_index(key=lambda at: at.str.split(",").str[0], kind="stable")
    caption = (
        f"Training {_COSTS[cost]} over that of C-HNNs with SGD, as in Table {_TABLES[cost]}. "
        "Shaded italics are the ratios of Fan et al.'s figures, for whole runs. Upright ones are "
        f"of steps {_batches(results, cost)}, from python -m benchmarks overhead."
    )
    return table(frame.rename_axis("Data, method"), caption=caption)
