"""Prepare a results folder: lock a run in it, check it for room, and hide it from git."""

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

#: The errors with which some clusters' file systems say that they have no locks.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class ResultsDirError(SettingsError):
    """The run's results could not be written to `results_dir`, so it was not started."""


@contextmanager
def claimed(folder: Path, run_id: str) -> Iterator[None]:
    """Lock the run within the block, first waiting for any other process that is training it.

    A killed process loses its lock. The lock only avoids repeated work: every write is atomic, so
    it does no harm if two processes train the same run.
    """
    path = folder / f".{run_id}.lock"
    # Without locks, newer releases of filelock treat the file's existence as the lock. That is
    # turned off, since a killed process would leave the file behind and block the run for ever.
    falls_back = "fallback_to_soft" in inspect.signature(FileLock.__init__).parameters
    options: dict[str, Any] = {"fallback_to_soft": False} if falls_back else {}
    lock = FileLock(path, **options)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(NotImplementedError):  # older releases raise this for ENOSYS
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
    """Raise ResultsDirError unless a file of `size` bytes can be written to `folder` now."""
    try:
        with tempfile.TemporaryFile(dir=make_untracked(folder)) as trial:
            trial.write(bytes(size))
    except OSError as error:
        cause = write_failure(what, folder, error)
        raise ResultsDirError(f"{cause} Nothing was trained. Choose another results_dir.") from None


def make_untracked(folder: Path) -> Path:
    """Create the folder if it is missing, with a `.gitignore` that hides it from git."""
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("*\n")
    return folder
