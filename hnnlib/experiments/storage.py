"""Sharing a results folder between processes, and keeping its large files out of git."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from hnnlib.errors import SettingsError


@contextmanager
def claimed(folder: Path, run_id: str) -> Iterator[None]:
    """Wait until no other process trains this run. A killed process loses its claim.

    It only saves work: every write is atomic, so two processes that both train do no harm.
    """
    path = folder / f".{run_id}.lock"
    lock = FileLock(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(NotImplementedError):  # some clusters' file systems have no locks
            lock.acquire(poll_interval=0.2)
    except OSError as error:
        raise SettingsError(
            f"Cannot write to {folder}: {error.strerror}. Choose another results_dir."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file
            path.unlink()
        lock.release()


def make_untracked(folder: Path) -> Path:
    """Make a folder that git ignores, in whatever repository it lies."""
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("*\n")
    return folder
