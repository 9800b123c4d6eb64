"""Run records, and the files that hold them.

Each of a user's runs has its own JSON file. The published runs are packed into one JSON Lines file
for each data set.
"""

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
    """The step at which a run diverged, and what showed it."""

    step: int
    reason: str


class Run(BaseModel):
    """The record of a run: its settings, its results and how it was made."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())

    format_version: int = RECORD.version
    #: A hash of the settings, the data and the versions of the code that the run uses.
    id: str
    algorithm_version: int
    #: Whether training "completed" or "diverged".
    status: Literal["completed", "diverged"]
    #: For a diverged run, the `step` and the `reason`.
    divergence: Divergence | None = None
    #: Every setting, with its default filled in.
    settings: dict[str, Any]
    #: The data's fingerprint, split hash, sizes, class names and notes.
    data: dict[str, Any]
    #: The final results, or None if the run diverged. `metrics` is the usual way to read them.
    results: dict[str, float] | None
    #: Final results that are not single numbers, such as `per_class_accuracy`.
    details: dict[str, Any]
    #: For each measure, such as `train_loss` or `c`, its value after every epoch.
    curves: dict[str, list[Any]]
    #: The result of each diagnostic that was asked for, by name.
    diagnostics: dict[str, Any]
    #: The commit, the library versions, the hardware and the duration.
    provenance: dict[str, Any]
    #: With `save_model=True`, the file that `hnnlib.load` takes. It is not part of the record.
    model_path: Path | None = Field(None, exclude=True)
    #: If the record or the model could not be written to `results_dir`, the reasons.
    write_errors: tuple[str, ...] = Field((), exclude=True)
    #: If the model could not be written there, its file's content, which `hnnlib.load` also takes.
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
        """The final results, which include `accuracy` (on the test set, in percent), `nll` and `c`.

        If the run diverged, this raises `DivergedError`.
        """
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
    # One field on each line keeps the file small, and its diffs readable.
    lines = [
        f'"{key}": {json.dumps(value, allow_nan=False, separators=(",", ":"))}'
        for key, value in run.model_dump(mode="json").items()
    ]
    write_whole(record_path(folder, run.id), ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_record(path: Path) -> Run:
    """Return the record in an `<id>.json` file.

    A setting that was added after the record was written gets the value that earlier runs had.
    """
    return _parsed(_content(path), path, path.stem)


def find_record(run_id: str, folders: list[Path]) -> Run | None:
    """Return the run's record from the first folder that has one, or None.

    Within a folder, the run's own file takes priority over a packed copy.
    """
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
    """Add runs on built-in data sets to the folder's `<dataset>.jsonl` files, sorted by id."""
    packs: dict[Path, dict[str, bytes]] = {}
    for run in runs:
        path = folder / f"{run.settings['dataset']}.jsonl"
        if path not in packs:
            packs[path] = dict(_lines(path)) if path.exists() else {}
        packs[path][run.id] = run.model_dump_json().encode()
    for path, lines in packs.items():
        write_whole(path, b"".join(lines[name] + b"\n" for name in sorted(lines)))


def _packs(folder: Path) -> list[Path]:
    # The names are tried one by one, since listing thousands of records for each lookup is slow.
    return [path for name in SOURCES if (path := folder / f"{name}.jsonl").exists()]


def _lines(path: Path) -> dict[str, bytes]:
    """Return the lines of a JSON Lines file by run id. They are cached until the file changes."""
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
