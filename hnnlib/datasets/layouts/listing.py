"""Which image files a data set consists of, found without opening any of them."""

import hashlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hnnlib.datasets.image_listing import (
    IMAGE_SUFFIXES,
    composed,
    is_folder,
    scan_images,
    suffix_of,
    visible_entries,
)
from hnnlib.errors import DataError, MissingDataError


class Files(NamedTuple):
    """One split: paths relative to the listing's root, written with "/", and their classes."""

    paths: list[str]
    labels: list[str]
    #: The list or folder that they came from.
    origin: Path


@dataclass(frozen=True)
class Listing:
    root: Path
    #: "train" and "test", and perhaps "val" and further splits.
    splits: dict[str, Files]
    classes: tuple[str, ...]
    notes: list[str] = field(default_factory=list)

    def fingerprint(self) -> str:
        """A hash of every file's name, class and size, wherever the root lies."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for name, files in self.splits.items():
            for entry in zip(files.paths, files.labels, self.sizes(files), strict=True):
                digest.update(ascii((name, *entry)).encode())
        return digest.hexdigest()

    def sizes(self, files: Files) -> Iterator[int]:
        """Each file's size in bytes. A file that is absent or empty is an error."""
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
    """The images in `root`/`split`/<class>/."""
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
