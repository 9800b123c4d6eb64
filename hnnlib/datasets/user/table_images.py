"""A table's column of image paths, which may have been written on another system."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np

from hnnlib.datasets.image_listing import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES, composed, suffix_of
from hnnlib.datasets.user.cells import clean, name_key
from hnnlib.datasets.user.reading import some_of
from hnnlib.datasets.user.table import Table
from hnnlib.errors import DataError

PATH_NAMES = ("path", "image", "file", "filename", "filepath", "image path", "file name")
_ROWS_INSPECTED = 20


def image_column(table: Table, passed_over: Collection[int] = ()) -> int | None:
    """The column whose first cells name image files, if there is one."""
    suffixes = IMAGE_SUFFIXES | UNREADABLE_SUFFIXES
    top = enumerate(table.cells.iloc[:_ROWS_INSPECTED].to_numpy(object).T)
    images = (n for n, cells in top if any(suffix_of(clean(str(c))) in suffixes for c in cells))
    columns = [column for column in images if column not in passed_over]
    columns = [c for c in columns if name_key(table.names[c]) in PATH_NAMES] or columns
    if len(columns) > 1:
        raise DataError(
            f"{table.place(None)}: the columns "
            f"{some_of([table.names[column] for column in columns])} all name images. "
            f"Call the one to classify 'path', or name the others in ignore_columns."
        )
    return columns[0] if columns else None


def read_paths(table: Table, column: int) -> np.ndarray:
    """They start from the table's folder or, for a DataFrame, from the working directory."""

    @cache
    def entries(folder: Path) -> dict[str, list[str]]:
        names = sorted((entry.name for entry in folder.iterdir()), key=_fold)
        return {folded: list(alike) for folded, alike in groupby(names, _fold)}

    def found(path: Path) -> Path:
        """Windows and macOS disregard letter case, and macOS stores accents its own way."""
        if path.exists() or path == path.parent:
            return path
        alike = entries(folder := found(path.parent)).get(_fold(path.name), [])
        return folder / (alike[0] if len(alike) == 1 else path.name)

    start, paths = table.path.parent if table.path else Path.cwd(), []
    for position, text in enumerate(table.filled_text(column)):
        path = start / text.replace("\\", "/")
        with suppress(OSError, ValueError):
            path = found(path)
        if not os.path.isfile(path):  # noqa: PTH113, since it never raises
            advice = "In a table of features, name this column in ignore_columns."
            raise table.error(position, column, f"there is no file {path}. {advice}")
        paths.append(str(path))
    return np.array(paths, dtype=object)


def _fold(name: str) -> str:
    return composed(name).casefold()
