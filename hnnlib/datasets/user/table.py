"""A table's columns by name, from a file or a DataFrame, with errors that name the cell."""

import difflib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from hnnlib.datasets.user.cells import clean, name_key
from hnnlib.datasets.user.reading import quoted, some_of
from hnnlib.datasets.user.table_files import HEADER_WITHIN_ROWS, frame_grid, read_grid
from hnnlib.errors import DataError

TOTALS = ("total", "totals", "grand total", "sum")


class Table:
    """A table whose header is the row that best matches `wanted`.

    A file is read as `encoding` or, if it is not Unicode, as `legacy`. Its empty rows are skipped.
    """

    def __init__(
        self,
        source: Path | pd.DataFrame,
        wanted: Sequence[str],
        encoding: str | None = None,
        legacy: str | None = None,
    ) -> None:
        self.path = source if isinstance(source, Path) else None
        self.name = str(self.path or "The DataFrame")
        if isinstance(source, Path):
            grid = read_grid(source, wanted, encoding, legacy)
        else:
            grid = frame_grid(source, wanted)
        if not grid.names:
            raise DataError(f"{self.name} has no header in its first {HEADER_WITHIN_ROWS} rows.")
        #: Whether an earlier release read the same file differently.
        self.revised = False
        self.header_row, self.separator, self.notes = grid.header_row, grid.separator, grid.notes
        if self.header_row > 1:
            self.notes.append(f"The header is row {self.header_row}; rows above it were skipped.")
        names = [grid.names[0].removeprefix("# "), *grid.names[1:]]
        self.names = [*map(clean, names), *[""] * (grid.cells.shape[1] - len(names))]
        self._columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            self._columns.setdefault(name_key(name), []).append(column)
        #: Its index is each row's file, and its number in a spreadsheet.
        self.cells = grid.cells.set_axis(range(len(self.names)), axis=1)
        rows = range(self.header_row + 1, self.header_row + 1 + len(self.cells))
        self.cells.index = pd.MultiIndex.from_product([[self.name], rows])
        if self.header_row:
            self._drop_empty_rows()
        if self.cells.empty:
            raise DataError(f"{self.name} has no rows below its header.")
        if self.separator:
            self._refuse_stray_cells()

    def find(self, name: str) -> int | None:
        """The column of this name. Letter case and spacing count only to tell two apart."""
        alike = self._columns.get(name_key(name), [])
        columns = [column for column in alike if self.names[column] == name] or alike
        if len(columns) > 1:
            count = f"there are {len(columns)} columns named {name!r}"
            raise self.error(None, columns[1], f"column {columns[0] + 1} has this name: {count}.")
        return columns[0] if columns else None

    def require(self, name: str, advice: str) -> int:
        column = self.find(name)
        if column is None:
            names = [name for name in self.names if name]
            close = difflib.get_close_matches(name, names, n=1)
            nearest = f" The nearest is {quoted(close[0])}." if close else ""
            raise DataError(
                f"{self.place(None)}: no column is named {name!r} among "
                f"{some_of(names, 10)}.{nearest} {advice}"
            )
        return column

    def text(self, column: int) -> list[str]:
        """The column's cells, cleaned, with "" for those that hold nothing."""
        cells = self.cells[column]
        # As objects, float32 numbers would gain digits, and whole ones beside a gap a point.
        values = cells.to_numpy(None if cells.dtype == "float32" else object)
        return [
            "" if gap else clean(str(v)) for v, gap in zip(values, pd.isna(values), strict=True)
        ]

    def filled_text(self, column: int) -> list[str]:
        if "" in (texts := self.text(column)):
            raise self.error(texts.index(""), column, "the cell is empty.")
        return texts

    def extend(self, other: "Table", needed: Sequence[int]) -> None:
        """Add another file's rows. It must have the `needed` columns, in any order."""
        for column in needed:
            other.require(self.names[column], f"{self.name} has it.")
        found = [other.find(name) if name else None for name in self.names]
        cells = other.cells.reindex(columns=[-1 if column is None else column for column in found])
        self.cells = pd.concat([self.cells, cells.set_axis(self.cells.columns, axis=1)])
        self.notes += [note for note in other.notes if note not in self.notes]

    def refuse_totals(self, words: Sequence[str] = (*TOTALS, "average", "mean")) -> None:
        """A last row of totals would pass for a sample. A class may be called "average", though."""
        for column, cell in enumerate(map(str, self.cells.iloc[-1])):
            if name_key(cell).rstrip(":") in words and self.text(column).count(clean(cell)) == 1:
                raise self.error(-1, column, f"{cell!r} looks like a row of totals. Delete it.")

    def place(self, position: int | None) -> str:
        """Of the row at a position among the samples, or of the header."""
        name, row = (self.name, self.header_row) if position is None else self.cells.index[position]
        return f"{name}, row {row}" if row else name

    def error(self, position: int | None, column: int, problem: str) -> DataError:
        name = f" ({quoted(self.names[column])})" if self.names[column] else ""
        return DataError(f"{self.place(position)}, column {column + 1}{name}: {problem}")

    def repeated(self, position: int, column: int, first: int) -> DataError:
        earlier = self.place(first).removeprefix(f"{self.cells.index[position][0]}, ")
        cell = quoted(self.text(column)[position])
        return self.error(position, column, f"{cell} is already listed in {earlier}.")

    def _drop_empty_rows(self) -> None:
        empty = np.arange(len(self.cells))
        for column in self.cells.columns:
            texts = map(clean, map(str, self.cells[column].array[empty]))
            empty = empty[[text in ("", "```") for text in texts]]  # pasted from Markdown
            if not len(empty):
                return
        self.cells = self.cells.drop(self.cells.index[empty])

    def _refuse_stray_cells(self) -> None:
        """Only a first column may go unnamed: pandas and R write their row names so."""
        for column in self._columns.get("", []):
            for position, text in enumerate(self.text(column) if column else ()):
                if text:
                    raise self.error(
                        position,
                        column,
                        f"{quoted(text)} has no name above it in the header. "
                        f"A cell that contains {self.separator!r} must be in quotes, and row "
                        f"names need a name too.",
                    )
