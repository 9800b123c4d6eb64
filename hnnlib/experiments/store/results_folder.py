"""What a plan finds in its results folders, and what it leaves there."""

import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from hnnlib._utils.files import write_failure
from hnnlib.experiments.diagnostics import still_valid, watches_training
from hnnlib.experiments.planning.plan import Plan
from hnnlib.experiments.store.checkpoints import discard_checkpoint
from hnnlib.experiments.store.records import Run, find_record, write_record
from hnnlib.experiments.store.saved_models import classifier_state
from hnnlib.experiments.store.storage import check_room, claimed


def checkpoint_path(plan: Plan) -> Path:
    return plan.results_dirs[0] / "checkpoints" / f"{plan.id}.safetensors"


def model_path(plan: Plan) -> Path:
    return plan.results_dirs[0] / "models" / f"{plan.id}.safetensors"


def recorded(plan: Plan) -> Run | None:
    """The run's record, if it and its saved model hold all that `plan` asks for."""
    record = finished(plan)
    return None if record is None or _missing(record, plan) else record


def finished(plan: Plan) -> Run | None:
    """The record, if nothing need be trained: its saved model gives any diagnostic it lacks."""
    record, saves = _existing(plan), plan.execution.save_model
    if record is None or record.status == "diverged":
        return record
    missing, path = _missing(record, plan), model_path(plan)
    if saves or missing:
        if not path.is_file() or any(map(watches_training, missing)):
            return None
        classifier_state(path)  # raises RecordError if it is damaged
    return record.model_copy(update={"model_path": path if saves else None})


def recorded_or_claimed(plan: Plan, claim: ExitStack, resume: bool) -> Run | None:
    """The record, or else None and the sole right to train the run until `claim` closes."""
    if (record := recorded(plan)) is not None:
        return record
    claim.enter_context(claimed(plan.results_dirs[0], plan.id))
    if plan.execution.recompute and not resume:
        discard_checkpoint(checkpoint_path(plan))
    return recorded(plan)  # another process may have trained it meanwhile


def known_diagnostics(plan: Plan) -> dict[str, Any]:
    """Those of a run that is about to be trained again. It warns if that is for another's sake."""
    if (record := _existing(plan)) is None:
        return {}
    if missing := _missing(record, plan):
        watching = [name for name in missing if watches_training(name)]
        why = (
            f"the diagnostic {watching[0]!r} must watch every epoch"
            if watching
            else "its diagnostics need a model that save_model=True would have kept"
        )
        warnings.warn(f"Run {record.id} is trained again, since {why}.", stacklevel=2)
    return record.diagnostics


def check_writable(plan: Plan) -> None:
    """Raise ResultsDirError if the record, or a checkpoint, has no place."""
    check_room("the record", plan.results_dirs[0])
    if (folder := checkpoint_path(plan).parent).exists():
        check_room("checkpoints", folder)


def keep(record: Run, plan: Plan) -> Run:
    """Write the record if it can be, and return it as a later call would read it."""
    folder, errors = plan.results_dirs[0], record.write_errors
    try:
        write_record(record, folder)
    except OSError as error:
        cause = write_failure("the record", folder, error)
        errors += (f"{cause} The result is returned, but a later call will not find it.",)
    with suppress(OSError):
        if record.status == "diverged":
            model_path(plan).unlink(missing_ok=True)
        if not errors:  # or else a later call goes on from it
            discard_checkpoint(checkpoint_path(plan))
    for message in errors:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    written = record.model_dump(mode="json")
    return Run.model_validate(dict(record) | written | {"write_errors": errors})


def _missing(record: Run, plan: Plan) -> list[str]:
    asked = plan.execution.diagnostics if record.status == "completed" else ()
    return [name for name in asked if name not in record.diagnostics]


def _existing(plan: Plan) -> Run | None:
    record = None if plan.execution.recompute else find_record(plan.id, plan.results_dirs)
    if record is None:
        return None
    if (trained := record.settings["precision"]) != plan.settings.precision:
        message = f"Run {record.id} was trained in {trained}, when names did not hold a precision."
        warnings.warn(f"{message} recompute=True trains it in float32.", stacklevel=2)
    return record.model_copy(update={"diagnostics": still_valid(plan, record.diagnostics)})
