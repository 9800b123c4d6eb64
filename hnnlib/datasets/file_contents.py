"""Hashing many files, and telling whether one has changed since."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

from hnnlib.errors import DataError

_THREADS = min(4, os.cpu_count() or 1)
_FILES_IN_FLIGHT = 256

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Seal:
    """A file's content when it was first read. It is hashed again only if its dates change."""

    __slots__ = ("digest", "stamp")

    def __init__(self, path: str) -> None:
        self.stamp, self.digest = _stamp(path), _file_digest(path)

    def verify(self, path: str) -> None:
        """A file that is gone passes, since it cannot be read in error."""
        if _stamp(path) not in (self.stamp, None) and _file_digest(path) != self.digest:
            raise DataError(
                f"{path} has changed since the run began. A run is named by its data's content, "
                "so this one gets no record. Run it again once the files are settled."
            )


def files_fingerprint(paths: Iterable[Path | str], seals: Iterable[Seal] | None = None) -> str:
    """A hash of the files' bytes and order, and not of their names or dates."""
    digests = in_threads(_file_digest, paths) if seals is None else (s.digest for s in seals)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Map in order, a chunk at a time, because a pool queues all that it is given at once."""
    remaining = iter(items)
    with ThreadPoolExecutor(_THREADS) as pool:
        while chunk := list(islice(remaining, _FILES_IN_FLIGHT)):
            yield from pool.map(function, chunk)


def _stamp(path: str) -> int | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _file_digest(path: Path | str) -> bytes:
    try:
        if not Path(path).is_file():  # opening a named pipe would wait for ever
            raise DataError(f"{path} does not exist, or is not a file.")
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
