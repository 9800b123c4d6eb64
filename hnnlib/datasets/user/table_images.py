"""A table's column of image paths, which may have been written on another system."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

import numpy as np

from hnnlib.datasets.image_listing import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES, composed, suffix_of
from hnnlib.datasets.user.cells import clean, name_key
from hnnlib.datasets.user.reading import some_of
from hnnlib.datasets.user.table import Table
from hnnlib.errors import DataError

PATH_NAMES = ("path", "image", "file", "filename", "filepath", "image path", "file name")
_ROWS_INSPECTED = 20


def image_column(
    table: Table, label_column: int | None, passed_over: Collection[int] = ()
) -> int | None:
    """The column whose first cells name image files, if there is one."""
    suffixes = IMAGE_SUFFIXES | UNREADABLE_SUFFIXES
    columns = [
        column
        for column, cells in enumerate(table.cells.iloc[:_ROWS_INSPECTED].to_numpy(object).T)
        if column != label_column and column not in passed_over
        if any(suffix_of(clean(str(cell))) in suffixes for cell in cells)
    ]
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
    listing, start = cache(_listing), table.path.parent if table.path else Path.cwd()
    rows: dict[str, int] = {}
    for position, text in enumerate(table.filled_text(column)):
        path = start / text.replace("\\", "/")
        try:
            if not path.is_file():
                # Windows and macOS disregard letter case, and macOS stores accents its own way.
                found = Path(path.anchor)
                for part in path.relative_to(path.anchor).parts:
                    exact = found / part
                    found = exact if exact.exists() else listing(found).get(_fold(part), exact)
                path = found
            exists = path.is_file()
        except (OSError, ValueError):
            exists = False
        if not exists:
            advice = "In a table of features, name this column in ignore_columns."
            raise table.error(position, column, f"there is no file {path}. {advice}")
        if (first := rows.setdefault(str(path), position)) != position:
            raise table.repeated(position, column, first)
    return np.array(list(rows), dtype=object)


def _listing(folder: Path) -> dict[str, Path]:
    """The folder's entries by folded name, without those that the name would not tell apart."""
    entries: dict[str, list[Path]] = {}
    for entry in folder.iterdir():
        entries.setdefault(_fold(entry.name), []).append(entry)
    return {name: alike[0] for name, alike in entries.items() if len(alike) == 1}


def _fold(name: str) -> str:
    return composed(name).casefold()
