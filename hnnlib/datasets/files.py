"""Finding the images in a folder, among what operating systems and cameras leave beside them."""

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
    """The images at any depth under `folder`, in an order that is the same on every system."""
    return [Path(path) for path in scan_images(Path(folder).expanduser())[0]]


def scan_images(folder: Path) -> tuple[list[str], list[str]]:
    """The paths of the images under `folder`, and of its other visible files."""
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
    """The folder's entries, sorted, without hidden ones and system litter."""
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
    """The name in NFC: macOS stores an accented letter as two characters, other systems as one."""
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
