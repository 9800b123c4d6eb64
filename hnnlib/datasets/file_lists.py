"""Listing the files of a large image set, from its class folders or from its text lists.

No image is opened. A text list has an image's path on each line, and perhaps its class number.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hnnlib.datasets.files import (
    IMAGE_SUFFIXES,
    composed,
    is_folder,
    scan_images,
    suffix_of,
    visible_entries,
)
from hnnlib.datasets.user.cells import clean
from hnnlib.datasets.user.reading import quoted
from hnnlib.datasets.user.table_files import detect_encoding
from hnnlib.errors import DataError, MissingDataError

_PATH_AND_NUMBER = re.compile(r'(.*?[^\s,;|])[\s,;|]+"?([0-9]{1,9})(?:\.0+)?"?')


class Files(NamedTuple):
    """One split's paths, which use "/" and start from the listing's root, and their classes."""

    paths: list[str]
    labels: list[str]
    #: The list or folder that they came from.
    origin: Path


@dataclass(frozen=True)
class Listing:
    """The files of every split of a data set."""

    root: Path
    #: "train" and "test", and perhaps "val" and further splits.
    splits: dict[str, Files]
    classes: tuple[str, ...]
    notes: list[str] = field(default_factory=list)

    def fingerprint(self) -> str:
        """Return a hash of every file's name, class and size. The root's own path is not in it."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for name, files in self.splits.items():
            for entry in zip(files.paths, files.labels, self.sizes(files), strict=True):
                digest.update(ascii((name, *entry)).encode())
        return digest.hexdigest()

    def sizes(self, files: Files) -> Iterator[int]:
        """Yield each file's size in bytes. A file that is absent or empty is an error."""
        for path in self.absolute(files):
            try:
                status = os.stat(path)  # noqa: PTH116 (a Path per file is too slow)
            except (OSError, ValueError):
                raise MissingDataError(f"{files.origin} lists {path}, which is missing.") from None
            if not stat.S_ISREG(status.st_mode) or not status.st_size:
                raise DataError(f"{files.origin} lists {path}, which is empty or not a file.")
            yield status.st_size

    def absolute(self, files: Files) -> list[str]:
        return [f"{self.root}/{path}" for path in files.paths]


def read_class_folders(root: Path, split: str) -> Files:
    """Return the images in `root`/`split`/<class>/."""
    files = Files([], [], root / split)
    for entry in visible_entries(files.origin):
        if is_folder(entry):
            images = scan_images(Path(entry.path))[0]
            if not images:
                raise MissingDataError(f"The class folder {entry.path} has no images.")
            files.paths.extend(path[len(str(root)) + 1 :].replace(os.sep, "/") for path in images)
            files.labels.extend([composed(entry.name)] * len(images))
        elif suffix_of(entry.name) in IMAGE_SUFFIXES:
            raise MissingDataError(f"The image {entry.path} is not in a class folder.")
    if not files.paths:
        raise MissingDataError(f"{files.origin} has no class folders.")
    return files


def read_paths(path: Path) -> dict[str, int]:
    """Return each path of a text list, with the number of the line that it is on."""
    lines: dict[str, int] = {}
    for number, line in _lines(path):
        if not _is_image(line):
            raise DataError(
                f"{path}, line {number}: expected an image's path, but found {quoted(line)}."
            )
        lines.setdefault(portable(line), number)
    return lines


def read_numbered_paths(path: Path, classes: int) -> dict[str, int]:
    """Return the class number of each path, from lines such as "train/n01/a.JPEG 0"."""
    labels: dict[str, int] = {}
    for number, line in _lines(path):
        match = _PATH_AND_NUMBER.fullmatch(line)
        if match is None or not _is_image(match[1]) or int(match[2]) >= classes:
            raise DataError(
                f"{path}, line {number}: expected a path, a space and a class number from 0 to "
                f"{classes - 1}, but found {quoted(line)}."
            )
        image, label = portable(match[1]), int(match[2])
        if labels.setdefault(image, label) != label:
            raise DataError(
                f"{path}, line {number}: {quoted(image)} has class {label} here, "
                f"but {labels[image]} further up."
            )
    return labels


def portable(path: str) -> str:
    r"""Return a listed path in a form that every system reads.

    >>> portable(r'".\images\a.jpg"')
    'images/a.jpg'
    """
    return path.strip('"').replace("\\", "/").removeprefix("./")


def require_file(path: Path) -> Path:
    if not path.is_file():
        raise MissingDataError(f"The file {path} is missing.")
    return path


def _is_image(path: str) -> bool:
    return suffix_of(portable(path)) in IMAGE_SUFFIXES


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that is neither blank nor a comment."""
    empty = True
    with require_file(path).open(encoding=detect_encoding(path)) as file:
        for number, line in enumerate(file, 1):
            text = clean(line).rstrip(",;")  # a spreadsheet's empty cells
            if text and not text.startswith("#"):
                empty = False
                yield number, text
    if empty:
        raise DataError(f"{path} lists no images.")
