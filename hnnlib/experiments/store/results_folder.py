"""Decide whether a plan's run still needs training, and write its record when it is done."""

import shutil
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from hnnlib._utils.files import atomic_path, write_failure
from hnnlib.errors import RecordError
from hnnlib.experiments.diagnostics import still_valid, watches_training
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import Plan
from hnnlib.experiments.store.checkpoints import CHECKPOINT, discard_checkpoint
from hnnlib.experiments.store.formats import read_tensors
from hnnlib.experiments.store.provenance import Code, edited_since, note_release
from hnnlib.experiments.store.records import (
    Run,
    find_record,
    read_record,
    record_path,
    write_record,
)
from hnnlib.experiments.store.saved_models import classifier_state
from hnnlib.experiments.store.storage import ResultsDirError, check_room, claimed, make_untracked


def checkpoint_path(plan: Plan) -> Path:
    return plan.results_dirs[0] / "checkpoints" / f"{plan.id}.safetensors"


def model_path(plan: Plan) -> Path:
    return plan.results_dirs[0] / "models" / f"{plan.id}.safetensors"


def recorded(plan: Plan) -> Run | None:
    """Return the run's record if nothing more is needed to satisfy `plan`, and otherwise None."""
    record = finished(plan)
    return None if record is None or _missing(record, plan) else record


def finished(plan: Plan) -> Run | None:
    """Return the run's record if it needs no more training, and otherwise None.

    The record may lack diagnostics, provided that they can be measured on its saved model.
    """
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
    """Return the run's record, or lock the run for training and return None.

    The lock lasts until `claim` is closed.
    """
    if (record := recorded(plan)) is not None:
        return record
    claim.enter_context(claimed(plan.results_dirs[0], plan.id))
    _back_up_outdated_files(plan)
    if plan.execution.recompute and not resume:
        discard_checkpoint(checkpoint_path(plan))
    return recorded(plan)  # another process may have trained it meanwhile


def _back_up_outdated_files(plan: Plan) -> None:
    """Back up a record, model or checkpoint from before an edit of the code.

    Training is about to replace them.
    """
    record, checkpoint = record_path(plan.results_dirs[0], plan.id), checkpoint_path(plan)
    # A file that is absent needs no saving, and a damaged one is reported where it is used.
    with suppress(RecordError):
        if _outdated(plan, code := read_record(record).provenance.get("code")):
            _supersede(plan, code, "record", record, model_path(plan))
    with suppress(RecordError):
        if _outdated(plan, code := read_tensors(checkpoint, CHECKPOINT)[0].get("code")):
            _supersede(plan, code, "checkpoint", checkpoint)
            discard_checkpoint(checkpoint)


def _outdated(plan: Plan, code: Code | None) -> bool:
    """Return whether the code was edited since `code`. Published records are never outdated."""
    folder = plan.results_dirs[0]
    return folder != published_results().resolve() and edited_since(code, folder)


def _supersede(plan: Plan, code: Code | None, what: str, *paths: Path) -> None:
    """Copy the files to the `superseded` folder, and warn that the run is trained again."""
    folder = plan.results_dirs[0]
    kept = folder / "superseded" / (code["hash"] if code else "unknown")
    try:
        for path in filter(Path.exists, paths):
            copy = kept / path.relative_to(folder)
            if copy.parent != kept:
                make_untracked(copy.parent)
            with atomic_path(copy) as scratch:
                shutil.copyfile(path, scratch)
    except OSError as error:
        cause = write_failure(f"the old {what}", kept, error)
        raise ResultsDirError(f"{cause} Nothing was trained.") from None
    warnings.warn(
        f"Run {plan.id} is trained again, since hnnlib's code was edited after its {what} was "
        f"written. The old {what} is kept in {kept}.",
        stacklevel=2,
    )


def known_diagnostics(plan: Plan) -> dict[str, Any]:
    """Return the recorded diagnostics of a run that is about to be trained again.

    It warns if the reason for training again is a diagnostic that the record lacks.
    """
    if (record := _existing(plan)) is None:
        return {}
    if missing := _missing(record, plan):
        watching = [name for name in missing if watches_training(name)]
        why = (
            f"the diagnostic {watching[0]!r} must watch every epoch"
            if watching
            else "its new diagnostics need the model, which only save_model=True keeps"
        )
        warnings.warn(f"Run {record.id} is trained again, since {why}.", stacklevel=2)
    return record.diagnostics


def check_writable(plan: Plan) -> None:
    """Raise ResultsDirError if the record or a checkpoint could not be written."""
    check_room("the record", plan.results_dirs[0])
    if (folder := checkpoint_path(plan).parent).exists():
        check_room("checkpoints", folder)


def keep(record: Run, plan: Plan) -> Run:
    """Write the record, remove the checkpoint, and return the record as it would be read back.

    If the write fails, it warns and keeps the checkpoint.
    """
    folder, errors = plan.results_dirs[0], record.write_errors
    try:
        write_record(record, folder)
        if folder != published_results().resolve():
            note_release(folder)
    except OSError as error:
        cause = write_failure("the record", folder, error)
        errors += (f"{cause} The result is returned, but a later call will not find it.",)
    with suppress(OSError):
        if record.status == "diverged":
            model_path(plan).unlink(missing_ok=True)
        if not errors:  # after an error, a later call can resume from the checkpoint
            discard_checkpoint(checkpoint_path(plan))
    for message in errors:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    written = record.model_dump(mode="json")
    return Run.model_validate(dict(record) | written | {"write_errors": errors})


def _missing(record: Run, plan: Plan) -> list[str]:
    """Return the diagnostics that `plan` asks for and the record lacks."""
    asked = plan.execution.diagnostics if record.status == "completed" else ()
    return [name for name in asked if name not in record.diagnostics]


def _existing(plan: Plan) -> Run | None:
    """Return the stored record, unless `recompute` is set or the code has been edited since."""
    record = None if plan.execution.recompute else find_record(plan.id, plan.results_dirs)
    own = record_path(plan.results_dirs[0], plan.id).exists()  # packed records are published ones
    if record is None or (own and _outdated(plan, record.provenance.get("code"))):
        return None
    if (trained := record.settings["precision"]) != plan.settings.precision:
        message = f"Run {record.id} was trained in {trained}, when ids did not hold a precision."
        warnings.warn(f"{message} recompute=True trains it in float32.", stacklevel=2)
    return record.model_copy(update={"diagnostics": still_valid(plan, record.diagnostics)})
