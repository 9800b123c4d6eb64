"""The record of WordNet's subtree task: fixed and learned curvatures against a flat head."""

from statistics import median
from typing import Any

import pandas as pd

from hnnbook.chapters import speed
from hnnbook.chapters.gains_by_dimension import gains_figure
from hnnbook.evidence.cells import mean_cell
from hnnbook.evidence.judging import Case, judge
from hnnbook.evidence.verdicts import Claim
from hnnbook.report.markup import Cell, Html, folded, table
from hnnbook.studies.superclass_study import FIXED, FLAT, LEARNED

RECORD = "wordnet"
_HEADS = {FLAT: "flat", FIXED: "fixed", LEARNED: "learned"}


def _results() -> dict[str, Any]:
    return speed.read_benchmark(RECORD)["results"]


def _by_seed(case: dict[str, Any], head: str, name: str = "f1") -> pd.Series:
    return pd.Series([seed[name] for seed in case["arms"][_HEADS[head]]["seeds"]], dtype=float)


def gains(head: str, over: str = FLAT, dim: int | None = None) -> pd.DataFrame:
    """In test F1: a row a seed, and a column a subtree at a dimension."""
    arms = tuple(Cell(name, RECORD) for name in (head, over))
    return pd.DataFrame(
        {
            Case(f"Dimension {case['dim']}", case["subtree"], arms): _by_seed(case, head)
            - _by_seed(case, over)
            for case in _results()["cases"]
            if dim in (None, case["dim"])
        }
    )


def by_dimension(head: str) -> dict[int, pd.Series]:
    """Each seed's gain over the flat head, as a mean over the subtrees."""
    dimensions = dict.fromkeys(case["dim"] for case in _results()["cases"])
    return {dim: gains(head, dim=dim).mean(axis="columns") for dim in dimensions}


def _scale() -> str:
    settings = _results()["settings"]
    return (
        f"Test F1 on fixed embeddings of {settings['nouns']:,} WordNet nouns: {settings['steps']} "
        f"steps, {len(settings['seeds'])} seeds."
    )


def claims() -> list[Claim]:
    statements = {
        "On WordNet's subtrees, c = 1 beats a flat head": (FIXED, FLAT),
        "So does a learned c, there": (LEARNED, FLAT),
        "It also beats the embeddings' own c = 1": (LEARNED, FIXED),
    }
    return [
        Claim(
            statement,
            "the task of Ganea et al.",
            "not compared",
            _scale(),
            (judge(gains(*pair)),),
            level="features",
            is_control=True,
        )
        for statement, pair in statements.items()
    ]


def scores() -> Html:
    cases = _results()["cases"]
    lines = [
        {
            "Subtree": case["subtree"],
            "Dimension": str(case["dim"]),
            FLAT: mean_cell(_by_seed(case, FLAT), ".1f", RECORD),
            **{
                f"{head}, over flat": mean_cell(
                    _by_seed(case, head) - _by_seed(case, FLAT), "+z.1f", RECORD
                )
                for head in (FIXED, LEARNED)
            },
            "Final c": f"{median(_by_seed(case, LEARNED, 'c')):.2g}",
        }
        for case in cases
    ]
    pooled = {head: by_dimension(head) for head in (FIXED, LEARNED)}
    return (
        gains_figure(pooled, "F1", f"Each is a mean over the subtrees. {_scale()}")
        + table(pd.DataFrame(lines), caption=f"Each subtree. {_scale()}")
        + folded("The rates, and how well each head fits", _rates(cases))
        + speed.origin(speed.read_benchmark(RECORD))
    )


def _rates(cases: list[dict[str, Any]]) -> Html:
    lines = []
    for case in cases:
        for head, name in _HEADS.items():
            rate, tried = case["arms"][name]["lr"], [lr for lr, _ in case["arms"][name]["trials"]]
            lines.append(
                {
                    "Task": f"{case['subtree']}, dimension {case['dim']}",
                    "Head": head,
                    "Rate": f"{rate:.3g}" + ", at an edge" * (rate in (tried[0], tried[-1])),
                    "Tried": f"{len(tried)}, from {tried[0]:.3g} to {tried[-1]:.3g}",
                    "Training F1": _by_seed(case, head, "train_f1").mean(),
                }
            )
    return table(pd.DataFrame(lines), caption="Adam's rates.", formats={"Training F1": ".1f"})
