"""Run records: one small JSON file for each run."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hnnlib._utils.files import write_whole
from hnnlib.errors import DivergedError, RecordError
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.store.formats import Format

RECORD = Format("run record", 1, "Delete it, or pass recompute=True.")


class Divergence(BaseModel):
    step: int
    reason: str


class Run(BaseModel):
    """What a run did. `metrics` holds at least `accuracy` (test set, percent), `nll`, `c`."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())

    format_version: int = RECORD.version
    id: str
    algorithm_version: int
    status: Literal["completed", "diverged"]
    divergence: Divergence | None = None
    settings: dict[str, Any]
    #: The data's fingerprint, split hash, sizes, class names and notes.
    data: dict[str, Any]
    #: Read these through `metrics`, which refuses a diverged run.
    results: dict[str, float] | None
    #: Final results that are not single numbers, such as `per_class_accuracy`.
    details: dict[str, Any]
    #: Each measure's value after every epoch.
    curves: dict[str, list[Any]]
    diagnostics: dict[str, Any]
    #: Commit, library versions, hardware and duration.
    provenance: dict[str, Any]
    #: With `save_model=True`, the file that `hnnlib.load` takes. It is not part of the record.
    model_path: Path | None = Field(None, exclude=True)
    #: Why the record or the model could not be written to `results_dir`, if either could not.
    write_errors: tuple[str, ...] = Field((), exclude=True)
    #: The content of a model's file that could not be written there. `hnnlib.load` takes it too.
    model_bytes: bytes | None = Field(None, exclude=True, repr=False)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.status == "completed" and not {"accuracy", "nll", "c"} <= set(self.results or ()):
            raise ValueError("a completed run lacks its metrics")
        if self.status == "completed" and self.divergence is not None:
            raise ValueError("a completed run has a divergence")
        if self.status == "diverged" and (self.divergence is None or self.results is not None):
            raise ValueError("a diverged run must have a step and no metrics")
        return self

    @property
    def metrics(self) -> dict[str, float]:
        if self.results is None:
            assert self.divergence is not None
            raise DivergedError(
                f"Run {self.id} diverged at step {self.divergence.step}: {self.divergence.reason}. "
                "It has no metrics. Try a lower lr, or a smaller c."
            )
        return self.results


def record_path(folder: Path, run_id: str) -> Path:
    return folder / f"{run_id}.json"


def write_record(run: Run, folder: Path) -> None:
    # One field a line: small, and still readable in a diff.
    lines = [
        f'"{key}": {json.dumps(value, allow_nan=False, separators=(",", ":"))}'
        for key, value in run.model_dump(mode="json").items()
    ]
    write_whole(record_path(folder, run.id), ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_record(path: Path) -> Run:
    """The record, in which any setting that was added since it was written has its default."""
    try:
        fields = RECORD.parse(path.read_bytes(), path)
        run = Run.model_validate(fields | {"model_path": None}, strict=True)
    except OSError as error:
        raise RecordError(f"Cannot read the run record {path}: {error.strerror}.") from None
    except ValidationError as error:
        raise RECORD.damaged(path, error) from None
    if run.id != path.stem:
        raise RECORD.damaged(path, f"it holds run {run.id}, which its name does not match")
    defaults = Settings.model_validate({}).model_dump(mode="json")
    # Before there was such a setting, CUDA devices trained in bfloat16.
    defaults["precision"] = "bfloat16" if run.provenance.get("device") == "cuda" else "float32"
    return run.model_copy(update={"settings": defaults | run.settings})


def find_record(run_id: str, folders: list[Path]) -> Run | None:
    paths = [record_path(folder, run_id) for folder in folders]
    return next((read_record(path) for path in paths if path.exists()), None)
