"""`run`: one training run, read from its record if it has one."""

import time
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from hnnlib.datasets.data import Data
from hnnlib.experiments.assembly import make_objective
from hnnlib.experiments.data import load_data
from hnnlib.experiments.devices import resolve_device
from hnnlib.experiments.diagnostics import check_diagnostics, make_diagnostics, still_valid
from hnnlib.experiments.loop import Diverged, History, train
from hnnlib.experiments.monitor import final_results
from hnnlib.experiments.plan import ALGORITHM_VERSION, Plan, Sources, make_plan
from hnnlib.experiments.provenance import provenance
from hnnlib.experiments.records import (
    Divergence,
    Run,
    find_record,
    read_record,
    record_path,
    write_record,
)
from hnnlib.experiments.storage import claimed


def run(**settings: Any) -> Run:
    """Train a model and record the run, or return its record if it has one already.

    The keywords are the fields of `Settings` and `Execution` in `hnnlib.experiments.settings`.
    They are all checked before training starts.
    """
    record = execute(checked_plan(settings))
    if record.divergence is not None:
        message = f"Run {record.id} diverged at step {record.divergence.step}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return record


def checked_plan(
    values: Mapping[str, Any], sources: Sources | None = None, *, check_device: bool = True
) -> Plan:
    plan = make_plan(values, sources, check_device=check_device)
    check_diagnostics(plan)
    return plan


def recorded(plan: Plan) -> Run | None:
    """The run's record, if it holds all that `plan` asks for."""
    record = _existing(plan)
    if record is None or record.status == "diverged":
        return record
    return record if set(plan.execution.diagnostics) <= set(record.diagnostics) else None


def execute(plan: Plan, *, resume: bool = False) -> Run:
    if (record := recorded(plan)) is not None:
        return record
    folder = plan.results_dirs[0]
    with claimed(folder, plan.id):
        if (record := recorded(plan)) is not None:  # another process has just trained it
            return record
        known = old.diagnostics if (old := _existing(plan)) else {}
        with torch.random.fork_rng(range(torch.cuda.device_count())), torch.enable_grad():
            write_record(_train(plan, list(plan.execution.diagnostics), known), folder)
        return read_record(record_path(folder, plan.id))


def _existing(plan: Plan) -> Run | None:
    record = None if plan.execution.recompute else find_record(plan.id, plan.results_dirs)
    if record is None:
        return None
    return record.model_copy(update={"diagnostics": still_valid(plan, record.diagnostics)})


def _train(plan: Plan, wanted: list[str], known: dict[str, Any]) -> Run:
    device = resolve_device(plan.execution.device)
    data, split_hash = load_data(plan, device)
    start = time.perf_counter()
    objective = make_objective(plan.settings, data, device)
    diagnostics = make_diagnostics([name for name in wanted if name not in known], plan, objective)
    history = History()
    outcome: dict[str, Any]
    try:
        observers = [diagnostic.after_epoch for diagnostic in diagnostics.values()]
        train(
            objective, plan.settings, history, progress=plan.execution.progress, observers=observers
        )
        results, details = final_results(objective)
        if not all(map(torch.isfinite, torch.tensor(list(results.values())))):
            raise Diverged(history.steps, "the final results were not finite")
        measured = known | {name: diagnostic.result() for name, diagnostic in diagnostics.items()}
        outcome = {"status": "completed", "results": results, "diagnostics": measured}
    except Diverged as error:
        divergence, details = Divergence(step=error.step, reason=error.reason), {}
        outcome = {
            "status": "diverged",
            "divergence": divergence,
            "results": None,
            "diagnostics": {},
        }
    return Run(
        id=plan.id,
        algorithm_version=ALGORITHM_VERSION,
        settings=plan.settings.model_dump(mode="json"),
        data=_describe(data) | {"fingerprint": plan.data_fingerprint, "split_hash": split_hash},
        details=details
        | {
            "steps": history.steps,
            "counts": dict(history.counts),
            "labels": list(objective.labels()),
        },
        curves=_columns(history.epochs),
        provenance=provenance(device, time.perf_counter() - start),
        **outcome,
    )


def _describe(data: Data) -> dict[str, Any]:
    return {
        "sizes": {"train": len(data.train), "val": len(data.validation), "test": len(data.test)},
        "classes": list(data.classes),
        "notes": list(data.notes),
    }


def _columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    def short(value: Any) -> Any:
        return float(f"{value:.6g}") if isinstance(value, float) else value

    names = {name: None for row in rows for name in row}
    return {name: [short(row.get(name)) for row in rows] for name in names}
