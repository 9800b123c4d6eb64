"""A table's columns by name, from a file or a DataFrame, with errors that name the cell."""

import difflib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from hnnlib.datasets.request import TableOptions
from hnnlib.datasets.user.cells import GAP, NUMERAL, clean, name_key, value_key
from hnnlib.datasets.user.reading import quoted, some_of
from hnnlib.datasets.user.table_files import frame_grid, read_grid
from hnnlib.errors import DataError

NO_HEADER = "If the file has no header, pass header_row=0, which numbers its columns from 1."
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


class Table:
    """The cells of a file or a DataFrame, without its empty rows.

    A `column` counts the file's columns from 0, and a `position` counts the samples from 0.

    Args:
        source: A file or a DataFrame.
        wanted: Column names to expect. The row that has the most of them is the header.
        options: The settings that say how the table is read.
        legacy: The encoding of a text file that is not Unicode, unless `options` name one.
    """

    def __init__(
        self,
        source: Path | pd.DataFrame,
        wanted: Sequence[str],
        options: TableOptions | None = None,
        legacy: str | None = None,
    ) -> None:
        self.options = options = options or TableOptions()
        self.path = source if isinstance(source, Path) else None
        self.name = str(self.path or "The DataFrame")
        if isinstance(source, Path):
            grid = read_grid(source, wanted, options, legacy)
        else:
            grid = frame_grid(source, wanted)
        self.header_row, self.separator, self.notes = grid.header_row, grid.separator, grid.notes
        if grid.cells.empty or not (grid.names or options.header_row == 0):
            raise DataError(f"{self.name} has no header, or no rows below it.")
        #: The index holds each row's file, and its row number as a spreadsheet would show it.
        self.cells = pd.concat({self.name: grid.cells})
        header = dict(enumerate(clean(name.removeprefix("# ")) for name in grid.names))
        used = [n for n in range(self.cells.shape[1]) if header.get(n) or any(self.text(n))]
        self.rename({c: header.get(c, "") if header else str(n) for n, c in enumerate(used, 1)})
        if (self.header_row or 0) > 1:
            self.notes.append(f"The header is row {self.header_row}; rows above it were skipped.")
        # Only the first column may have no name, since pandas and R write row names that way.
        for column in filter(None, self._columns.get("", []) if self.separator else []):
            position, text = next(cell for cell in enumerate(self.text(column)) if cell[1])
            problem = f"has no name above it. A cell that holds {self.separator!r} needs quotes."
            raise self.error(position, column, f"{quoted(text)} {problem} {NO_HEADER}")

    def rename(self, names: dict[int, str]) -> None:
        #: The name of each column, by its index in the file. Empty, unnamed ones are left out.
        self.names = names
        self._columns: dict[str, list[int]] = {}
        for column, name in names.items():
            self._columns.setdefault(name_key(name), []).append(column)

    def find(self, name: str) -> int | None:
        """Return the column of this name, or None.

        Letter case and spacing are ignored, unless they are needed to tell two columns apart.
        """
        alike = self._columns.get(name_key(name), [])
        columns = [column for column in alike if self.names[column] == name] or alike
        if len(columns) > 1:
            count = f"there are {len(columns)} columns named {name!r}. {NO_HEADER}"
            raise self.error(None, columns[1], f"column {columns[0] + 1} has this name: {count}")
        return columns[0] if columns else None

    def require(self, name: str, advice: str) -> int:
        """Return the column of this name, or raise a DataError that ends with `advice`."""
        if (column := self.find(name)) is not None:
            return column
        names = [name for name in self.names.values() if name]
        close = difflib.get_close_matches(name, names, n=1)
        nearest = f" The nearest is {quoted(close[0])}." if close else ""
        raise DataError(
            f"{self.place(None)}: no column is named {name!r} among {some_of(names, 10)}.{nearest} "
            f"{advice} {NO_HEADER if self.header_row else ''}".strip()
        )

    def text(self, column: int) -> list[str]:
        """Return the column's cells as cleaned text, with "" for those that hold nothing."""
        cells = self.cells[column]
        # float32 numbers keep their type, since as objects they would gain digits. Others become
        # objects, or whole numbers beside a gap would gain a decimal point.
        values = cells.to_numpy(None if cells.dtype == "float32" else object)
        gaps = pd.isna(values).tolist()
        return ["" if gap else clean(str(v)) for v, gap in zip(values, gaps, strict=True)]

    def filled_text(self, column: int) -> list[str]:
        """Return the column's text, and raise DataError if a cell is empty."""
        if "" in (texts := self.text(column)):
            raise self.error(texts.index(""), column, "the cell is empty.")
        return texts

    def extend(self, other: "Table", needed: Sequence[int]) -> None:
        """Add another file's rows. It must have the `needed` columns, in any order."""
        for column in needed:
            other.require(self.names[column], f"{self.name} has it.")
        ours = {other.find(name): column for column, name in self.names.items() if name}
        ours.pop(None, None)
        self.cells = pd.concat([self.cells, other.cells[list(ours)].rename(columns=ours)])
        self.notes += [note for note in other.notes if note not in self.notes]

    def refuse_false_header(self, found: int) -> None:
        """Raise DataError if the row that was taken for the header looks like a sample.

        That happens in a file with no header, when a wanted name is also a value of the column
        `found`.
        """
        name, names = self.names[found], list(filter(None, self.names.values()))
        numbers = [float(n.replace(",", ".")) for n in names if NUMERAL.fullmatch(n)]
        recurs = value_key(name) in map(value_key, set(self.text(found)))
        if NUMERAL.fullmatch(name):  # a header may hold years, and pandas numbers columns from 0
            counts_up = self.header_row == 1 and set(np.diff(numbers)) == {1}
            is_sample = (recurs or 2 * len(numbers) > len(names)) and not counts_up
        # A header may hold numbers such as wavelengths, but then they are sorted.
        else:
            unsorted = any(n % 1 for n in numbers) and len({*np.sign(np.diff(numbers))}) > 1
            is_sample = (recurs or unsorted) and not self._has_titles()
        if is_sample and self.header_row and not self.options.header_row:
            advice = f"{NO_HEADER} Otherwise pass header_row={self.header_row}."
            raise self.error(None, found, f"this row looks like a sample. {advice}")

    def _has_titles(self) -> bool:
        """Return whether a word stands above a column of numbers, which shows a true header."""
        words = (c for c, n in self.names.items() if n[:1].isalpha() and not GAP.fullmatch(n))
        return any(all(map(NUMERAL.fullmatch, self.text(column))) for column in words)

    def refuse_totals(self, known: Collection[str] = ()) -> None:
        """Raise DataError if the last row looks like totals, which would be read as a sample.

        A word such as "average" is allowed if it is `known`, or if other rows have it too.
        """
        for column, cell in enumerate(map(str, self.cells.iloc[-1])):
            is_total = (word := name_key(cell).rstrip(":")) in _TOTALS and word not in known
            if is_total and self.text(column).count(clean(cell)) == 1:
                raise self.error(-1, column, f"{cell!r} looks like a row of totals. Delete it.")

    def place(self, position: int | None) -> str:
        """Return the file and row of a sample, or of the header if `position` is None."""
        header = self.name, self.header_row
        name, row = header if position is None else self.cells.index[position]
        return f"{name}, row {row}" if row else name

    def error(self, position: int | None, column: int, problem: str) -> DataError:
        """Return a DataError that names the cell. A `position` of None names the header."""
        name = f" ({quoted(self.names[column])})" if self.names[column] else ""
        return DataError(f"{self.place(position)}, column {column + 1}{name}: {problem}")
