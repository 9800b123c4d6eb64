"""Run records: one small JSON file for each run."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from hnnlib.errors import DivergedError, RecordError
from hnnlib.files import atomic_path

FORMAT_VERSION = 1


class Divergence(BaseModel):
    step: int
    reason: str


class Run(BaseModel):
    """What a run did. `metrics` holds at least `accuracy` (test set, percent), `nll`, `c`."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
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

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.status == "completed" and not {"accuracy", "nll", "c"} <= set(self.results or ()):
            raise ValueError("a completed run lacks its metrics")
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
    fields = run.model_dump(mode="json")
    # One field a line: small, and still readable in a diff.
    lines = [
        f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in fields.items()
    ]
    with atomic_path(record_path(folder, run.id)) as scratch:
        scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def read_record(path: Path) -> Run:
    try:
        return Run.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise RecordError(
            f"The run record {path} is damaged ({error.errors()[0]['msg']}). "
            "Delete it, or pass recompute=True."
        ) from None


def find_record(run_id: str, folders: list[Path]) -> Run | None:
    paths = [record_path(folder, run_id) for folder in folders]
    return next((read_record(path) for path in paths if path.exists()), None)
