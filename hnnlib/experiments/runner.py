"""`run`: one training run, read from its record if it has one."""

import time
import warnings
from typing import Any

import torch

from hnnlib.datasets.data import Data
from hnnlib.experiments.assembly import make_objective
from hnnlib.experiments.data import load_data
from hnnlib.experiments.devices import resolve_device
from hnnlib.experiments.diagnostics import check_diagnostics, make_diagnostics
from hnnlib.experiments.loop import Diverged, History, train
from hnnlib.experiments.monitor import final_results
from hnnlib.experiments.plan import ALGORITHM_VERSION, Plan, make_plan
from hnnlib.experiments.provenance import provenance
from hnnlib.experiments.records import Divergence, Run, find_record, write_record


def run(**settings: Any) -> Run:
    """Train a model and record the run, or return its record if it has one already.

    The keywords are the fields of `Settings` and `Execution` in `hnnlib.experiments.settings`.
    They are all checked before training starts.
    """
    plan = make_plan(settings)
    check_diagnostics(plan)
    record = None if plan.execution.recompute else find_record(plan.id, plan.results_dirs)
    wanted = list(plan.execution.diagnostics)
    if record is None or (record.status == "completed" and set(wanted) - set(record.diagnostics)):
        with torch.random.fork_rng(range(torch.cuda.device_count())), torch.enable_grad():
            record = _train(plan, wanted, {} if record is None else record.diagnostics)
        write_record(record, plan.results_dirs[0])
    if record.divergence is not None:
        message = f"Run {record.id} diverged at step {record.divergence.step}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return record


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
