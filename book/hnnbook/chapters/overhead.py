"""Tables 13 and 14, from the benchmark of that name."""

import math
from typing import Any

import pandas as pd

from hnnbook import published
from hnnbook.chapters.speed import NETWORKS, origin, read_benchmark
from hnnbook.evidence.verdicts import Claim, Finding, judge
from hnnbook.report.markup import Html, table
from hnnbook.report.style import arm
from hnnbook.studies.controls import LEARNERS

_METHODS = ("sam", *LEARNERS)
_TABLES = {"seconds": 13, "peak_bytes": 14}


def ratios(results: dict[str, Any], cost: str, method: str) -> pd.DataFrame:
    """The method's `cost` over plain SGD's: a column a backbone, and a row a round."""
    return pd.DataFrame(
        {
            NETWORKS.get(network["backbone"], network["backbone"]): pd.Series(network[cost][method])
            / pd.Series(network[cost]["sgd"])
            for network in results["networks"]
        }
    )


def published_ratios(cost: str) -> pd.Series:
    value = published.rows(_TABLES[cost]).set_index(["method", "dataset", "backbone"]).value
    return value["Ours"] / value["C-HNNs"]


def claims(results: dict[str, Any] | None = None) -> list[Claim]:
    results = results or read_benchmark("overhead")["results"]
    networks = " and ".join(ratios(results, "seconds", "sam").columns)
    return [
        Claim(
            f"The method adds little {name} to a clipped HNN",
            f"Table {_TABLES[cost]}",
            published.span(published_ratios(cost), "times", ".2f"),
            f"At most the paper's highest ratio. {networks} on a CPU, in batches of "
            f"{results['batches'][name]}.",
            tuple(
                _within(ratios(results, cost, method), published_ratios(cost).max())
                for method in LEARNERS
            ),
            level="timing",
        )
        for name, cost in (("time", "seconds"), ("memory", "peak_bytes"))
    ]


def _within(found: pd.DataFrame, limit: float) -> Finding:
    margins = (limit / found).map(math.log)
    if len(found) == 1:  # a count of bytes is exact, so a second round would repeat it
        margins = pd.concat([margins, margins])
    return Finding(judge(margins).verdict, published.span(found.mean(), "times", ".2f"))


def tables() -> Html:
    record = read_benchmark("overhead")
    results = record["results"]
    columns = {
        arm({"geometry": "clipped", "method": method}): pd.concat(
            {
                name: ratios(results, cost, method).mean()
                for name, cost in (("Time", "seconds"), ("Memory", "peak_bytes"))
            }
        )
        for method in _METHODS
    }
    frame = pd.DataFrame(columns).rename_axis(["Cost", "Backbone"])
    caption = (
        f"Ratios to a clipped HNN with SGD, from python -m benchmarks overhead. Time is at a batch "
        f"of {results['batches']['time']}, and memory at {results['batches']['memory']}."
    )
    printed = pd.concat(
        {"Time": published_ratios("seconds"), "Memory": published_ratios("peak_bytes")}
    ).unstack("dataset")
    return (
        table(frame, caption=caption, formats=dict.fromkeys(frame.columns, ".2f"))
        + origin(record)
        + published.set_apart(
            printed.map("{:.2f}".format).rename_axis(["Cost", "Backbone"]),
            "Tables 13 and 14, as ratios of Ours to C-HNNs.",
        )
    )
