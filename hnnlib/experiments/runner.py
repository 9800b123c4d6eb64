"""`run`: train one model and record the result, or read the record if there is one."""

import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch

from hnnlib._utils import distributed
from hnnlib.backbones.registry import find_backbone
from hnnlib.datasets.data import Data
from hnnlib.datasets.sources import SOURCES
from hnnlib.errors import DataNote
from hnnlib.experiments.diagnostics import check_diagnostics, make_diagnostics
from hnnlib.experiments.planning import versions
from hnnlib.experiments.planning.devices import choose_device, resolve_device
from hnnlib.experiments.planning.plan import Plan, Sources, make_plan
from hnnlib.experiments.store import results_folder
from hnnlib.experiments.store.checkpoints import Checkpoints
from hnnlib.experiments.store.provenance import provenance
from hnnlib.experiments.store.records import Divergence, Run
from hnnlib.experiments.store.saved_models import ModelSaver, classifier_state
from hnnlib.experiments.training import ranks
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.loop import final_results, train
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.mixed_precision import convolution_kernels, isolated
from hnnlib.experiments.training.state import History
from hnnlib.experiments.training.suitability import (
    check_capture,
    check_device_suits,
    warn_of_ineffective_settings,
)
from hnnlib.experiments.training.trainer import Diverged
from hnnlib.experiments.training.views import load_data, verify_files


def run(**settings: Any) -> Run:
    """Train a model and return the run's record. If the run has a record already, return that.

    Every setting is checked before training starts. A run that was killed continues from its
    checkpoint. If anything in your data is left out or changed, a `DataNote` warning says so. Under
    torchrun, call this on every rank, and they train the one run together.

    Args:
        **settings: Any of the settings that the manual and `python -m hnnlib --help` list, such as
            `dataset`, `method` and `epochs`. They are the fields of `Settings` and `Execution`.
    """
    record = execute(checked_plan(settings))
    warn_of_notes([record])
    if record.divergence is not None:
        message = f"Run {record.id} diverged at step {record.divergence.step}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return record


def warn_of_notes(records: Iterable[Run]) -> None:
    """Warn once of each note on the user's data, at the line that called `run` or `run_grid`.

    Built-in data sets give no warnings.
    """
    own = (record for record in records if record.settings["dataset"] not in SOURCES)
    for note in dict.fromkeys(note for record in own for note in record.data["notes"]):
        if distributed.rank() == 0:
            warnings.warn(note, DataNote, stacklevel=3)


def checked_plan(
    values: Mapping[str, Any], sources: Sources | None = None, *, check_device: bool = True
) -> Plan:
    """Return the plan for these keywords, after checking that the run is possible."""
    plan = make_plan(values, sources)
    if check_device:
        device = resolve_device(plan.execution.device)
        check_device_suits(device, plan.settings, plan.execution.diagnostics)
    check_capture(plan)
    check_diagnostics(plan)
    return plan


def execute(plan: Plan, *, resume: bool = False) -> Run:
    """Return the plan's record, after training or measuring whatever it lacks.

    With `resume`, the run continues from its checkpoint even if `recompute` is set. Under torchrun
    only rank 0 uses the results folder, and it passes on what it finds.
    """
    device = resolve_device(plan.execution.device)
    ranks.join(device, plan.id)
    with ExitStack() as claim:
        record = ranks.from_first(lambda: results_folder.recorded_or_claimed(plan, claim, resume))
        if record is not None:
            return record
        record = ranks.from_first(lambda: results_folder.finished(plan))
        ranks.from_first(lambda: results_folder.check_writable(plan))
        fastest = plan.execution.capture != "off"
        with isolated(device), convolution_kernels("float32", fastest):
            done = _train(plan, device) if record is None else _measure(plan, device, record)
        ranks.from_first(lambda: verify_files(plan))
        return ranks.from_first(lambda: results_folder.keep(done, plan))


def _measure(plan: Plan, device: torch.device, record: Run) -> Run:
    """Return the record with the diagnostics that it lacks, measured on its saved model."""
    data, _ = ranks.first_then_others(lambda: load_data(plan, device))
    objective = make_objective(plan.settings, data, device)
    state = ranks.from_first(lambda: classifier_state(results_folder.model_path(plan)))
    objective.model.load_state_dict(state)
    missing = [name for name in plan.execution.diagnostics if name not in record.diagnostics]
    measured = {n: d.result() for n, d in make_diagnostics(missing, plan, objective).items()}
    return record.model_copy(update={"diagnostics": record.diagnostics | measured})


def _train(plan: Plan, device: torch.device) -> Run:
    """Train the run, from its checkpoint if it has one, and return its record.

    Diagnostics that an earlier record holds are kept, and not measured again.
    """
    known = ranks.from_first(lambda: results_folder.known_diagnostics(plan))
    warn_of_ineffective_settings(plan, device)
    execution, first = plan.execution, distributed.rank() == 0
    data, split_hash = ranks.first_then_others(lambda: load_data(plan, device))
    model_path = results_folder.model_path(plan)
    # If an earlier training saved a model, replace it, or it would not match the new record.
    saves = first and (execution.save_model or model_path.exists())
    saver = ModelSaver(plan, model_path) if saves else None
    start = time.perf_counter()
    objective = make_objective(plan.settings, data, device)
    ranks.from_first(lambda: saver.check(objective) if saver else None)
    missing = [name for name in execution.diagnostics if name not in known]
    diagnostics = make_diagnostics(missing, plan, objective)
    path = results_folder.checkpoint_path(plan)
    checkpoints = Checkpoints(path, execution.checkpoint_seconds, diagnostics, _kernels(plan))
    history = History()
    outcome: dict[str, Any]
    try:
        train(
            objective,
            make_stepping(plan.settings),
            history,
            capture=execution.capture,
            progress=execution.progress and first,
            observers=[diagnostic.after_epoch for diagnostic in diagnostics.values()],
            checkpoints=checkpoints,
        )
        results, details = final_results(objective)
        if not all(map(torch.isfinite, torch.tensor(list(results.values())))):
            raise Diverged(history.steps, "the final results were not finite")
        model = {} if saver is None else saver.save(objective)
        measured = known | {name: diagnostic.result() for name, diagnostic in diagnostics.items()}
        outcome = {"status": "completed", "results": results, "diagnostics": measured} | model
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
        algorithm_version=versions.ALGORITHM_VERSION,
        settings=plan.settings.model_dump(mode="json"),
        data=_describe(data) | {"fingerprint": plan.data_fingerprint, "split_hash": split_hash},
        details=details
        | {
            "steps": history.steps,
            "counts": dict(history.counts),
            "labels": list(objective.labels()),
        },
        curves=_columns(history.epochs),
        provenance=_provenance(plan, time.perf_counter() - start, checkpoints),
        **outcome,
    )


def _provenance(plan: Plan, seconds: float, checkpoints: Checkpoints) -> dict[str, Any]:
    attempts = checkpoints.attempts
    total = seconds + sum(attempt["seconds"] for attempt in attempts)
    resumed = {"earlier_attempts": attempts} if attempts else {}
    device, reason = choose_device(plan.execution.device)
    return (
        provenance(device, total)
        | resumed
        | {
            "device_reason": reason,
            "ranks": distributed.world_size(),
            "kernels": _kernels(plan),
            "code": checkpoints.code,
            "parts": versions.part_versions(plan.settings),
        }
    )


def _kernels(plan: Plan) -> str:
    return find_backbone(str(plan.settings.backbone)).kernels


def _describe(data: Data) -> dict[str, Any]:
    return {
        "sizes": {"train": len(data.train), "val": len(data.val or ()), "test": len(data.test)},
        "classes": list(data.classes),
        "notes": list(data.notes),
    } | ({"columns": dict(data.columns)} if data.columns else {})


def _columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Turn a dict for each epoch into a list for each measure, with six significant digits."""

    def short(value: Any) -> Any:
        return float(f"{value:.6g}") if isinstance(value, float) else value

    names = {name: None for row in rows for name in row}
    return {name: [short(row.get(name)) for row in rows] for name in names}
