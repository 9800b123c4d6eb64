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
    """A table whose header is the row that best matches `wanted`. Its empty rows are skipped.

    A text file that is not Unicode is read as `legacy`, unless `options` name its encoding.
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
        #: Its index is each row's file, and its number in a spreadsheet.
        self.cells = pd.concat({self.name: grid.cells})
        header = dict(enumerate(clean(name.removeprefix("# ")) for name in grid.names))
        used = [n for n in range(self.cells.shape[1]) if header.get(n) or any(self.text(n))]
        self.rename({c: header.get(c, "") if header else str(n) for n, c in enumerate(used, 1)})
        if (self.header_row or 0) > 1:
            self.notes.append(f"The header is row {self.header_row}; rows above it were skipped.")
        # Only a first column may go unnamed: pandas and R write their row names so.
        for column in filter(None, self._columns.get("", []) if self.separator else []):
            position, text = next(cell for cell in enumerate(self.text(column)) if cell[1])
            problem = f"has no name above it. A cell that holds {self.separator!r} needs quotes."
            raise self.error(position, column, f"{quoted(text)} {problem} {NO_HEADER}")

    def rename(self, names: dict[int, str]) -> None:
        #: By each column's place in the file. An empty column with no name is no column.
        self.names = names
        self._columns: dict[str, list[int]] = {}
        for column, name in names.items():
            self._columns.setdefault(name_key(name), []).append(column)

    def find(self, name: str) -> int | None:
        """The column of this name. Letter case and spacing count only to tell two apart."""
        alike = self._columns.get(name_key(name), [])
        columns = [column for column in alike if self.names[column] == name] or alike
        if len(columns) > 1:
            count = f"there are {len(columns)} columns named {name!r}. {NO_HEADER}"
            raise self.error(None, columns[1], f"column {columns[0] + 1} has this name: {count}")
        return columns[0] if columns else None

    def require(self, name: str, advice: str) -> int:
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
        """The column's cells, cleaned, with "" for those that hold nothing."""
        cells = self.cells[column]
        # As objects, float32 numbers would gain digits, and whole ones beside a gap a point.
        values = cells.to_numpy(None if cells.dtype == "float32" else object)
        gaps = pd.isna(values).tolist()
        return ["" if gap else clean(str(v)) for v, gap in zip(values, gaps, strict=True)]

    def filled_text(self, column: int) -> list[str]:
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
        """A sample passes for the header if the name of the column `found` is one of its values."""
        name, names = self.names[found], list(filter(None, self.names.values()))
        numbers = [float(n.replace(",", ".")) for n in names if NUMERAL.fullmatch(n)]
        recurs = value_key(name) in map(value_key, set(self.text(found)))
        if NUMERAL.fullmatch(name):  # a header may hold years, and pandas numbers columns from 0
            counts_up = self.header_row == 1 and set(np.diff(numbers)) == {1}
            is_sample = (recurs or 2 * len(numbers) > len(names)) and not counts_up
        else:  # or wavelengths, which are sorted
            unsorted = any(n % 1 for n in numbers) and len({*np.sign(np.diff(numbers))}) > 1
            is_sample = (recurs or unsorted) and not self._has_titles()
        if is_sample and self.header_row and not self.options.header_row:
            advice = f"{NO_HEADER} Otherwise pass header_row={self.header_row}."
            raise self.error(None, found, f"this row looks like a sample. {advice}")

    def _has_titles(self) -> bool:
        """Whether a word stands above a column of numbers, as it would in no sample."""
        words = (c for c, n in self.names.items() if n[:1].isalpha() and not GAP.fullmatch(n))
        return any(all(map(NUMERAL.fullmatch, self.text(column))) for column in words)

    def refuse_totals(self, known: Collection[str] = ()) -> None:
        """A last row of totals would pass for a sample. A class may be called "average", though."""
        for column, cell in enumerate(map(str, self.cells.iloc[-1])):
            is_total = (word := name_key(cell).rstrip(":")) in _TOTALS and word not in known
            if is_total and self.text(column).count(clean(cell)) == 1:
                raise self.error(-1, column, f"{cell!r} looks like a row of totals. Delete it.")

    def place(self, position: int | None) -> str:
        """Of the row at a position among the samples, or of the header."""
        header = self.name, self.header_row
        name, row = header if position is None else self.cells.index[position]
        return f"{name}, row {row}" if row else name

    def error(self, position: int | None, column: int, problem: str) -> DataError:
        name = f" ({quoted(self.names[column])})" if self.names[column] else ""
        return DataError(f"{self.place(position)}, column {column + 1}{name}: {problem}")
