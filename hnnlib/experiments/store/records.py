"""Run records: a small JSON file for each run, or many runs packed into JSON Lines files."""

import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hnnlib._utils.files import write_whole
from hnnlib.datasets.sources import SOURCES
from hnnlib.errors import DivergedError, RecordError
from hnnlib.experiments.planning.versions import IMPLIED_SETTINGS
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
    """Return the record in a `<id>.json` file, with any settings that were added since."""
    return _parsed(_content(path), path, path.stem)


def find_record(run_id: str, folders: list[Path]) -> Run | None:
    """Return the first folder's record of the run. Its own file comes before a packed copy."""
    for folder in folders:
        if (path := record_path(folder, run_id)).exists():
            return read_record(path)
        for path in _packs(folder):
            if line := _lines(path).get(run_id):
                return _parsed(line, path, run_id)
    return None


def packed_records(folder: Path) -> list[Run]:
    """Return every record in the folder's JSON Lines files."""
    packs = ((path, _lines(path)) for path in _packs(folder))
    return [_parsed(line, path, name) for path, lines in packs for name, line in lines.items()]


def pack_records(runs: Iterable[Run], folder: Path) -> None:
    """Add runs on named data sets to `<dataset>.jsonl`, a line for each in the order of the ids."""
    packs: dict[Path, dict[str, bytes]] = {}
    for run in runs:
        path = folder / f"{run.settings['dataset']}.jsonl"
        if path not in packs:
            packs[path] = dict(_lines(path)) if path.exists() else {}
        packs[path][run.id] = run.model_dump_json().encode()
    for path, lines in packs.items():
        write_whole(path, b"".join(lines[name] + b"\n" for name in sorted(lines)))


def _packs(folder: Path) -> list[Path]:
    # Listing a folder of many thousand records for each lookup would take quadratic time.
    return [path for name in SOURCES if (path := folder / f"{name}.jsonl").exists()]


def _lines(path: Path) -> dict[str, bytes]:
    status = path.stat()
    return _read_lines(path, (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=32)
def _read_lines(path: Path, _version: object) -> dict[str, bytes]:
    lines = filter(bytes.strip, _content(path).splitlines())
    return {RECORD.parse(line, path).get("id", ""): line for line in lines}


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise RecordError(f"Cannot read the run record {path}: {error.strerror}.") from None


def _parsed(text: bytes, path: Path, run_id: str) -> Run:
    try:
        run = Run.model_validate(RECORD.parse(text, path) | {"model_path": None}, strict=True)
    except ValidationError as error:
        raise RECORD.damaged(path, error) from None
    if run.id != run_id:
        raise RECORD.damaged(path, f"it holds run {run.id}, which its name does not match")
    # Before there was such a setting, CUDA devices trained in bfloat16.
    precision = {"precision": "bfloat16"} if run.provenance.get("device") == "cuda" else {}
    implied = IMPLIED_SETTINGS | precision
    return run.model_copy(update={"settings": implied | run.settings})
