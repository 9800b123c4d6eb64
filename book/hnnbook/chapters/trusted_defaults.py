"""The record of the defaults on small tables and folders of photos."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

import pandas as pd

from hnnbook.chapters import speed
from hnnbook.evidence.caveats import TOLERANCE
from hnnbook.report.markup import Cell, Html, paragraph, table

RECORD = "defaults"
#: The defaults may trail the plain baseline by so many points.
MARGIN = 3


def _sets() -> list[dict[str, Any]]:
    return speed.read_benchmark(RECORD)["results"]["sets"]


def _accuracies(data: dict[str, Any], arm: str) -> pd.Series:
    return pd.Series([split["accuracy"][arm] for split in data["splits"]])


def _gaps(data: dict[str, Any], rivals: Iterable[str]) -> pd.Series:
    """By split, over the rival with the best mean."""
    best = max((_accuracies(data, rival) for rival in rivals), key=pd.Series.mean)
    return _accuracies(data, "default") - best


def _cell(values: pd.Series, spec: str = ".1f") -> Cell:
    each = "; ".join(f"Split {split}: {value:{spec}}" for split, value in values.items())
    return Cell(format(values.mean(), spec), RECORD, each)


def against_baseline() -> Html:
    sets, shown = _sets(), Html()
    for tuned_on, title in {False: "Data not tuned on", True: "Data tuned on"}.items():
        lines = [
            {
                "Data": data["name"],
                "Samples × features": "{samples:,} × {features}".format(**data["splits"][0]),
                "Classes": data["splits"][0]["classes"],
                "Majority": _cell(_accuracies(data, "majority")),
                "Logistic": _cell(_accuracies(data, "logistic")),
                "Defaults": _cell(_accuracies(data, "default")),
                "Difference": _cell(_gaps(data, ["logistic"]), "+z.1f"),
            }
            for data in sets
            if data["tuned_on"] == tuned_on
        ]
        caption = f"{title}. Test accuracy (%), as a mean of {len(sets[0]['splits'])} splits."
        shown += table(pd.DataFrame(lines), caption=caption)
    gaps = {data["name"]: _gaps(data, ["logistic"]) for data in sets}
    single = pd.concat(gaps.values())
    return (
        paragraph(
            f"{_tally(gaps, MARGIN, 'the baseline')} On single splits, {(single < -MARGIN).sum()} "
            f"of {len(single)} fall further short."
        )
        + shown
        + speed.origin(speed.read_benchmark(RECORD))
    )


def against_fixed_c() -> Html:
    sets = _sets()
    lines = [
        {
            "Data": data["name"],
            "Over c = 0": _cell(_gaps(data, ["flat"]), "+z.1f"),
            "Over c = 1": _cell(_gaps(data, ["fixed"]), "+z.1f"),
        }
        for data in sets
    ]
    gaps = {data["name"]: _gaps(data, ["flat", "fixed"]) for data in sets}
    flat, fixed = (fmean(_gaps(data, [arm]).mean() for data in sets) for arm in ("flat", "fixed"))
    return paragraph(
        f"Over all the data sets, the learner is {flat:+z.2f} points from c = 0, and {fixed:+z.2f} "
        f"from c = 1. {_tally(gaps, TOLERANCE, 'the better of the two')}"
    ) + table(
        pd.DataFrame(lines),
        caption="The learner's test accuracy, minus that of SAM at a fixed c.",
    )


def _tally(gaps: dict[str, pd.Series], margin: float, rival: str) -> str:
    means = pd.Series({name: gap.mean() for name, gap in gaps.items()})
    return (
        f"The defaults are within {margin} points of {rival}, or above it, on "
        f"{(means >= -margin).sum()} of {len(means)} data sets. The worst is {means.min():+z.1f} "
        f"({means.idxmin()})."
    )
