"""Text files with an image's path on each line, and perhaps its class number after it."""

import re
from collections.abc import Iterator
from pathlib import Path

from hnnlib.datasets.image_listing import IMAGE_SUFFIXES, suffix_of
from hnnlib.datasets.user.cells import clean
from hnnlib.datasets.user.encoding import detect_encoding
from hnnlib.datasets.user.reading import quoted
from hnnlib.errors import DataError, MissingDataError

_PATH_AND_NUMBER = re.compile(r'(.*?[^\s,;|])[\s,;|]+"?([0-9]{1,9})(?:\.0+)?"?')


def read_paths(path: Path) -> dict[str, int]:
    """The line on which each path stands."""
    lines: dict[str, int] = {}
    for number, line in _lines(path):
        if not _is_image(line):
            raise DataError(
                f"{path}, line {number}: expected an image's path, but found {quoted(line)}."
            )
        lines.setdefault(portable(line), number)
    return lines


def read_numbered_paths(path: Path, classes: int) -> dict[str, int]:
    """The class number of each path, from lines such as "train/n01/a.JPEG 0"."""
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
    r"""A listed path as any system reads it.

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
    """The numbered lines that are neither blank nor comments."""
    empty = True
    with require_file(path).open(encoding=detect_encoding(path)) as file:
        for number, line in enumerate(file, 1):
            text = clean(line).rstrip(",;")  # a spreadsheet's empty cells
            if text and not text.startswith("#"):
                empty = False
                yield number, text
    if empty:
        raise DataError(f"{path} lists no images.")
