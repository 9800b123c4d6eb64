"""Sharing a results folder between processes, and keeping its large files out of git."""

import errno
import inspect
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from hnnlib._utils.files import write_failure
from hnnlib.errors import SettingsError

#: How some clusters' file systems say that they have no locks.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class ResultsDirError(SettingsError):
    """`results_dir` cannot take a run's outputs, so the run was not begun."""


@contextmanager
def claimed(folder: Path, run_id: str) -> Iterator[None]:
    """Wait until no other process trains this run. A killed process loses its claim.

    It only saves work: every write is atomic, so two processes that both train do no harm.
    """
    path = folder / f".{run_id}.lock"
    # Where there are no locks, newer releases use the file's existence, which outlasts a kill.
    falls_back = "fallback_to_soft" in inspect.signature(FileLock.__init__).parameters
    options: dict[str, Any] = {"fallback_to_soft": False} if falls_back else {}
    lock = FileLock(path, **options)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(NotImplementedError):  # older releases' word for ENOSYS
            lock.acquire(poll_interval=0.2)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            message = f"Cannot write to {folder}: {error.strerror}. Choose another results_dir."
            raise ResultsDirError(message) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file
            path.unlink()
        lock.release()


def check_room(what: str, folder: Path, size: int = 4096) -> None:
    """Raise ResultsDirError unless a file of `size` bytes can be written there now."""
    try:
        with tempfile.TemporaryFile(dir=make_untracked(folder)) as trial:
            trial.write(bytes(size))
    except OSError as error:
        cause = write_failure(what, folder, error)
        raise ResultsDirError(f"{cause} Nothing was trained. Choose another results_dir.") from None


def make_untracked(folder: Path) -> Path:
    """Make a folder that git ignores, in whatever repository it lies."""
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("*\n")
    return folder
