"""What a plan finds in its results folders, and what it leaves there."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hnnlib.experiments.diagnostics import still_valid
from hnnlib.experiments.planning.plan import Plan
from hnnlib.experiments.store.checkpoints import discard_checkpoint
from hnnlib.experiments.store.records import (
    Run,
    find_record,
    read_record,
    record_path,
    write_record,
)
from hnnlib.experiments.store.storage import claimed


def checkpoint_path(plan: Plan) -> Path:
    return plan.results_dirs[0] / "checkpoints" / f"{plan.id}.safetensors"


def model_path(plan: Plan) -> Path:
    return plan.results_dirs[0] / "models" / f"{plan.id}.safetensors"


def recorded(plan: Plan) -> Run | None:
    """The run's record, if it and its saved model hold all that `plan` asks for."""
    record = _existing(plan)
    if record is None or record.status == "diverged":
        return record
    lacks_model = plan.execution.save_model and not model_path(plan).exists()
    if lacks_model or set(plan.execution.diagnostics) - set(record.diagnostics):
        return None
    return _with_model(record, plan)


def recorded_or_claimed(plan: Plan, claim: ExitStack, resume: bool) -> Run | None:
    """The record, or else None and the sole right to train the run until `claim` closes."""
    if (record := recorded(plan)) is not None:
        return record
    claim.enter_context(claimed(plan.results_dirs[0], plan.id))
    if plan.execution.recompute and not resume:
        discard_checkpoint(checkpoint_path(plan))
    return recorded(plan)  # another process may have trained it meanwhile


def known_diagnostics(plan: Plan) -> dict[str, Any]:
    record = _existing(plan)
    return {} if record is None else record.diagnostics


def keep(record: Run, plan: Plan) -> Run:
    """Write the record, and return it as a later call would read it."""
    folder = plan.results_dirs[0]
    if record.status == "diverged":
        model_path(plan).unlink(missing_ok=True)
    write_record(record, folder)
    discard_checkpoint(checkpoint_path(plan))
    return _with_model(read_record(record_path(folder, plan.id)), plan)


def _existing(plan: Plan) -> Run | None:
    record = None if plan.execution.recompute else find_record(plan.id, plan.results_dirs)
    if record is None:
        return None
    if (trained := record.settings["precision"]) != plan.settings.precision:
        message = f"Run {record.id} was trained in {trained}, when names did not hold a precision."
        warnings.warn(f"{message} recompute=True trains it in float32.", stacklevel=2)
    return record.model_copy(update={"diagnostics": still_valid(plan, record.diagnostics)})


def _with_model(record: Run, plan: Plan) -> Run:
    saved = plan.execution.save_model and record.status == "completed"
    return record.model_copy(update={"model_path": model_path(plan) if saved else None})
