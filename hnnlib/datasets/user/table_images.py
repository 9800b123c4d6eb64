"""A table's column of image paths, which may have been written on another system."""

from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from hnnlib.datasets.image_listing import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES, composed, suffix_of
from hnnlib.datasets.user.reading import some_of
from hnnlib.datasets.user.table import Table, clean, name_key
from hnnlib.errors import DataError

_USUAL_NAMES = ("path", "image", "file", "filename", "filepath", "image path", "file name")
_ROWS_INSPECTED = 20


def image_column(table: Table, label_column: int) -> int | None:
    """The column whose first cells name image files, if there is one."""
    suffixes = IMAGE_SUFFIXES | UNREADABLE_SUFFIXES
    rows = [cells for _, cells in islice(table.rows(), _ROWS_INSPECTED)]
    columns = [
        column
        for column in range(len(table.names))
        if column != label_column and any(suffix_of(clean(row[column])) in suffixes for row in rows)
    ]
    columns = [c for c in columns if name_key(table.names[c]) in _USUAL_NAMES] or columns
    if len(columns) > 1:
        raise DataError(
            f"{table.path}, row {table.header_row}: the columns "
            f"{some_of([table.names[column] for column in columns])} all name images. "
            f"Call the one to classify 'path', and the others something else."
        )
    return columns[0] if columns else None


def read_paths(table: Table, column: int) -> np.ndarray:
    listing = cache(_listing)
    rows: dict[str, int] = {}
    for row, text in table.texts(column).items():
        path = table.path.parent / text.replace("\\", "/")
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
            raise table.error(
                row,
                column,
                f"there is no file {path}. Paths start from the table's folder; in a table of "
                f"features, delete this column.",
            )
        if (first := rows.setdefault(str(path), row)) != row:
            raise table.error(row, column, f"{text!r} is already listed in row {first}.")
    return np.array(list(rows), dtype=object)


def _listing(folder: Path) -> dict[str, Path]:
    """The folder's entries by folded name, without those that the name would not tell apart."""
    entries: dict[str, list[Path]] = {}
    for entry in folder.iterdir():
        entries.setdefault(_fold(entry.name), []).append(entry)
    return {name: alike[0] for name, alike in entries.items() if len(alike) == 1}


def _fold(name: str) -> str:
    return composed(name).casefold()
