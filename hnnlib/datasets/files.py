"""Finding the image files in a folder, hashing files, and noticing when one has changed."""

import hashlib
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

from hnnlib.errors import DataError, MissingDataError

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .bmp .gif .tif .tiff .webp .avif .jp2 .tga "  # noqa: SIM905
    ".ppm .pgm .pbm .pnm".split()
)
#: Pictures that Pillow cannot decode, or of which it would decode only a thumbnail.
UNREADABLE_SUFFIXES = frozenset(
    ".heic .heif .hif .jxl .dcm .exr .psd .svg "  # noqa: SIM905
    ".raw .dng .cr2 .cr3 .crw .nef .nrw .arw .orf .rw2 .raf .pef .srw".split()
)
#: What operating systems and file servers leave in folders.
_JUNK = frozenset(
    {
        "__macosx",
        "__pycache__",
        "@eadir",
        "@recycle",
        "#recycle",
        "$recycle.bin",
        "desktop.ini",
        "ehthumbs.db",
        "icon\r",
        "lost+found",
        "system volume information",
        "thumbs.db",
    }
)

_THREADS = min(4, os.cpu_count() or 1)
_FILES_IN_FLIGHT = 256

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def list_images(folder: Path | str) -> list[Path]:
    """Return the images at any depth under `folder`, in the same order on every system."""
    return [Path(path) for path in scan_images(Path(folder).expanduser())[0]]


def scan_images(folder: Path) -> tuple[list[str], list[str]]:
    """Return the paths of the images under `folder`, and those of its other visible files."""
    # A link back up the tree would bring in the images of other classes.
    seen = {parent.resolve() for parent in folder.absolute().parents}
    seen = (seen | set(folder.resolve().parents)) - {folder.resolve()}
    images: list[str] = []
    others: list[str] = []
    for path in _files_under(folder, seen):
        (images if suffix_of(path) in IMAGE_SUFFIXES else others).append(path)
    _refuse_unreadable(images, others)
    return images, others


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    """Return the folder's entries, sorted, without hidden ones and the system's own files."""
    try:
        with os.scandir(folder) as entries:
            visible = [e for e in entries if e.name[0] != "." and e.name.lower() not in _JUNK]
    except FileNotFoundError:
        raise MissingDataError(f"The folder {folder} does not exist.") from None
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(visible, key=lambda entry: (composed(entry.name), entry.name))


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that points at itself
        return False


def composed(name: str) -> str:
    """Return the name in Unicode's composed form, NFC.

    macOS stores an accented letter as two characters, where other systems store one.
    """
    return unicodedata.normalize("NFC", name)


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()  # noqa: PTH122 (a Path per file is too slow)


def _files_under(folder: Path, seen: set[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in seen:
        return
    seen.add(real)
    for entry in visible_entries(folder):
        if is_folder(entry):
            yield from _files_under(Path(entry.path), seen)
        else:
            yield entry.path


def _refuse_unreadable(images: list[str], others: list[str]) -> None:
    unreadable = [path for path in others if suffix_of(path) in UNREADABLE_SUFFIXES]
    if not unreadable:
        return
    # A camera set to RAW + JPEG saves each picture twice, so nothing is lost with the RAW file.
    stems = {path.rpartition(".")[0] for path in images}
    lost = [path for path in unreadable if path.rpartition(".")[0] not in stems]
    if lost:
        more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
        raise DataError(
            f"Cannot read the format of {lost[0]}{more}. Convert such files to JPEG or PNG; "
            f"an original may stay beside a converted copy of the same name."
        )


class Seal:
    """The hash of a file when it was first read, by which a later change is noticed.

    To save time, the file is hashed again only if its size or dates have changed.
    """

    __slots__ = ("digest", "stamp")

    def __init__(self, path: str) -> None:
        self.stamp, self.digest = _stamp(path), _file_digest(path)

    def verify(self, path: str) -> None:
        """Raise DataError if the file has changed. A deleted file passes: it cannot be misread."""
        if _stamp(path) not in (self.stamp, None) and _file_digest(path) != self.digest:
            raise DataError(
                f"{path} has changed since the run began. A run's id is a hash of its data, so "
                "this run gets no record. Run it again once the files have stopped changing."
            )


def files_fingerprint(paths: Iterable[Path | str], seals: Iterable[Seal] | None = None) -> str:
    """Return a hash of the files' bytes and order. Their names and dates do not count."""
    digests = in_threads(_file_digest, paths) if seals is None else (s.digest for s in seals)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yield `function(item)` for each item, in order, using several threads.

    The items go to the pool a chunk at a time, because a pool queues all that it is given at once.
    """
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
