"""The runs of an item as one tidy DataFrame, and their curves as further ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hnnbook import costs, names
from hnnbook.archive import Archive, Missing
from hnnbook.experiments import Experiment
from hnnbook.listing import Entry, Parameters
from hnnbook.report.frames import to_frame
from hnnbook.report.style import wrapped
from hnnlib.backbones.registry import frozen_name
from hnnlib.errors import HnnlibError
from hnnlib.experiments.executors.jobs import Failure
from hnnlib.experiments.planning.settings import Execution
from hnnlib.experiments.planning.versions import IMPLIED_SETTINGS
from hnnlib.experiments.store.records import Run

PAPER_SCALE = "the paper's scale"
#: Every frame has these columns, even if it has no run that could fill them.
_LABELS = ("task", "case", "panel", "scale", "data", "network", "baseline", "head", "method")
_COLUMNS = (*_LABELS, "control", "seed", "status", "problem", "record", "entry")
_VALUES = ("accuracy", "val_accuracy", "train_accuracy", "c", "imbalance", "shots", "dim")


def load_runs(experiment: Experiment, archive: Archive) -> pd.DataFrame:
    """Return a row for each run, with its labels, its settings, its metrics and its `record`."""
    entries = archive.entries(experiment)
    found = [archive.find(entry) for entry in entries]
    outcomes = [
        each if isinstance(each, Run) else Failure("", _settings(entry, archive), "", "")
        for entry, each in zip(entries, found, strict=True)
    ]
    frame = to_frame(outcomes)
    labels = pd.DataFrame(
        _labels(entry, outcome.settings, archive.given)
        | {"entry": entry, "record": each if isinstance(each, Run) else None}
        | (vars(each) if isinstance(each, Missing) else _status(each))
        for entry, outcome, each in zip(entries, outcomes, found, strict=True)
    )
    frame = labels.join(frame.drop(columns=labels.columns, errors="ignore"))
    return _complete(frame)


def load_costs(item: str, archive: Archive) -> pd.DataFrame:
    """Return a row for each method and round of Table 13 or 14. Its `seed` is the round."""
    rows = []
    for case in costs.cases(item, archive):
        found = costs.find(item, case, archive)
        for entry in case:
            labels = _labels(entry, _settings(entry, archive), archive.given) | {"entry": entry}
            if isinstance(found, Missing):
                rows.append(labels | vars(found) | {"seed": 0})
                continue
            made = found["provenance"]
            device = "a CPU" if made["device"] == "cpu" else "a GPU"
            labels |= {"status": "completed", "scale": f"steps on {device}"}
            values = enumerate(found["values"].get(entry.method, ()))
            rows += [labels | {"seed": n, "cost": cost, "provenance": made} for n, cost in values]
    return _complete(pd.DataFrame(rows), "cost")


def largest_first(at_paper_scale: pd.DataFrame, small: pd.DataFrame) -> pd.DataFrame:
    """Return the paper's own tasks that have two rows to compare, and then the small tasks.

    The small ones are left out once every row has a run on every one of the paper's tasks.
    """
    own_rows = at_paper_scale[~at_paper_scale.control]
    done = (own_rows.status == "completed").groupby([own_rows.case, own_rows.method]).any()
    if len(done) and done.all():
        return at_paper_scale
    counts = done.groupby("case").agg(["sum", "size"])
    leading = counts.index[counts["sum"] >= counts["size"].clip(upper=2)]
    return pd.concat([at_paper_scale[at_paper_scale.case.isin(leading)], small], ignore_index=True)


def unpack(runs: pd.DataFrame, source: str, **columns: str) -> pd.DataFrame:
    """Return a row for each point of a curve, beside its run's labels and its `step` from 1.

    `source` is "curves" or the start of a diagnostic's name, and may go on with "." into its parts.
    Each keyword names a new column, and the list that fills it. Runs that lack it are left out.
    """
    parts = []
    for row in runs[runs.status == "completed"].to_dict("records"):
        if found := measured(row["record"], source):
            values = pd.DataFrame({new: found[old] for new, old in columns.items()}, dtype=float)
            labels = {name: row[name] for name in (*_LABELS, "seed")}
            parts.append(values.assign(step=values.index + 1, **labels))
    empty = pd.DataFrame(columns=[*columns, "step", *_LABELS, "seed"])
    return pd.concat(parts, ignore_index=True) if parts else empty


def logit_slope(runs: pd.DataFrame) -> pd.Series:
    """Return how steep each clipped head's logits end, over those of a flat, unscaled one."""
    values = runs.reindex(columns=["c", "clip", "logit_scale"]).astype(float)
    reach = (2 * np.sqrt(values.c) * values["clip"]).clip(lower=1e-9)
    return values.logit_scale * np.sinh(reach) / reach


def measured(run: object, source: str) -> Any:
    """Return a part of a record, named as for `unpack`, or None if it was not measured."""
    if not isinstance(run, Run):
        return None
    first, *rest = source.split(".")
    parts = {"curves": run.curves, "details": run.details} | run.diagnostics
    names = [name for name in parts if name.startswith(first) and name != "spectrum_power"]
    found = parts.get(first, parts[names[0]] if names else None)
    for name in rest:
        found = found and found.get(name)
    return None if isinstance(found, dict) and "error" in found else found


def _complete(frame: pd.DataFrame, *more: str) -> pd.DataFrame:
    absent: Sequence[str] = [name for name in (*_COLUMNS, *_VALUES, *more) if name not in frame]
    frame = frame.assign(**dict.fromkeys(absent, float("nan")))
    return frame.astype({"control": bool} | dict.fromkeys([*_LABELS, "status"], str))


def _status(run: Run) -> dict[str, Any]:
    return {"status": run.status, "problem": run.divergence and run.divergence.reason}


def _settings(entry: Entry, archive: Archive) -> dict[str, Any]:
    try:
        return archive.plan(entry).settings.model_dump(mode="json")
    except HnnlibError:
        return IMPLIED_SETTINGS | {"backbone": "no network"} | entry.settings


def _labels(entry: Entry, settings: dict[str, Any], given: Parameters) -> dict[str, Any]:
    return {
        "task": entry.task.name,
        "case": entry.case,
        "panel": wrapped(entry.case, 30),
        "scale": _scale(settings, given),
        "data": names.data(settings),
        "network": names.network(settings["backbone"]),
        "baseline": names.baseline(settings["objective"]),
        "head": names.HEADS[settings["geometry"]],
        "method": entry.method,
        "control": entry.is_control,
    }


def _scale(settings: dict[str, Any], given: Parameters) -> str:
    if given.profile == "quick":
        return "a quick check"
    if given.dataset:
        return "other data"
    small = "frozen features" if frozen_name(settings["backbone"]) else "a small network"
    if given.settings.keys() - Execution.model_fields:
        return f"{'the paper profile' if given.profile == 'paper' else small} with changed settings"
    return PAPER_SCALE if given.profile == "paper" else small
