"""The header and rows of a CSV or TSV file, however a spreadsheet saved it."""

import csv
import difflib
import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from hnnlib.datasets.user.encoding import WESTERN, detect_encoding
from hnnlib.datasets.user.reading import quoted, some_of
from hnnlib.errors import DataError

MAX_BYTES = 2 * 2**30
MAX_COLUMNS = 100_000
HEADER_WITHIN_ROWS = 100

_SEPARATORS = "\t;,|"
_SUMMARIES = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})
_PADDING = " \t\r\n\0\x1a\xa0\u200b\u202f\u3000\ufeff"


class Table:
    """A table whose header is the row that best matches `wanted`. Rows are streamed from disk."""

    def __init__(self, path: Path, wanted: Sequence[str], encoding: str | None = None) -> None:
        self.path = path
        if path.stat().st_size > MAX_BYTES:
            raise DataError(
                f"{path} is over the limit of {MAX_BYTES // 2**30} GiB for a table. "
                f"Save the data as an .npz file."
            )
        self.encoding = encoding or detect_encoding(path)
        self.separator, self.header_row, self._header_lines, cells = self._find_header(wanted)
        if len(cells) > MAX_COLUMNS:
            raise DataError(f"{path} is over the limit of {MAX_COLUMNS:,} columns.")
        cells[0] = cells[0].removeprefix("# ")  # numpy.savetxt writes the header as a comment
        self.names = [clean(cell) for cell in cells]
        self._columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            self._columns.setdefault(name_key(name), []).append(column)
        self.notes: list[str] = []
        if self.header_row > 1:
            self.notes.append(f"The header is row {self.header_row}; rows above it were skipped.")
        if self.encoding == WESTERN:
            self.notes.append("The file is not UTF-8, so its text was read as Windows-1252.")

    def find(self, name: str) -> int | None:
        """The column of this name. Letter case and spacing count only to tell two apart."""
        alike = self._columns.get(name_key(name), [])
        columns = [column for column in alike if self.names[column] == name] or alike
        if len(columns) > 1:
            raise self.error(self.header_row, columns[1], f"column {columns[0] + 1} has this name.")
        return columns[0] if columns else None

    def require(self, name: str, advice: str) -> int:
        column = self.find(name)
        if column is None:
            names = [name for name in self.names if name]
            close = difflib.get_close_matches(name, names, n=1)
            nearest = f" The nearest is {quoted(close[0])}." if close else ""
            raise DataError(
                f"{self.path}, row {self.header_row}: no column is named {name!r} among "
                f"{some_of(names, 10)}.{nearest} {advice}"
            )
        return column

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with its number in a spreadsheet and a cell per column."""
        width, row, empty = len(self.names), self.header_row, True
        # Only a first column may go unnamed: pandas and R write their row names so.
        unnamed = [column for column in range(1, width) if not self.names[column]]
        with self.path.open(encoding=self.encoding, newline="") as file:
            lines = islice(file, self._header_lines, None)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            try:
                for row, cells in enumerate(reader, self.header_row + 1):
                    if not any(map(clean, cells)):
                        continue
                    cells += [""] * (width - len(cells))
                    for column in (*unnamed, *range(width, len(cells))):
                        if clean(cells[column]):
                            raise self.error(
                                row,
                                column,
                                f"{quoted(cells[column])} has no name above it in the header. "
                                f"A cell that contains {self.separator!r} must be in quotes.",
                            )
                    empty = False
                    yield row, cells
            except csv.Error as error:
                raise DataError(
                    f"{self.path}, row {row + 1}: a quotation mark is misplaced or never closed "
                    f"({error})."
                ) from None
        if empty:
            raise DataError(f"{self.path} has no rows below its header, row {self.header_row}.")

    def texts(self, column: int) -> dict[int, str]:
        """A column's cells by row number, none of which may be empty."""
        texts = {row: clean(cells[column]) for row, cells in self.rows()}
        for row, text in texts.items():
            if not text:
                raise self.error(row, column, "the cell is empty.")
        return texts

    def refuse_totals(self) -> None:
        """A last row of totals would pass for a sample. A class may be called "average", though."""
        row, last = deque(self.rows(), maxlen=1)[0]
        for column, cell in enumerate(last):
            is_summary = name_key(cell).rstrip(":") in _SUMMARIES
            if is_summary and sum(cells[column] == cell for _, cells in self.rows()) == 1:
                raise self.error(row, column, f"{cell!r} looks like a row of totals. Delete it.")

    def error(self, row: int, column: int, problem: str) -> DataError:
        named = column < len(self.names) and self.names[column]
        name = f" ({quoted(self.names[column])})" if named else ""
        return DataError(f"{self.path}, row {row}, column {column + 1}{name}: {problem}")

    def _find_header(self, wanted: Sequence[str]) -> tuple[str, int, int, list[str]]:
        """The separator, the header's row, the lines up to its end, and its cells."""
        keys = {name_key(name) for name in wanted}
        with self.path.open(encoding=self.encoding, newline="") as file:
            lines = list(islice(file, HEADER_WITHIN_ROWS))
        declared = re.match(r'"?sep=(.)', lines[0], re.IGNORECASE) if lines else None
        best, best_score = None, (0, 0, 0)
        for separator in declared[1] if declared else _SEPARATORS:
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):  # the wrong separator can make one cell of a long row
                for row, cells in enumerate(reader, 1):
                    if not any(map(clean, cells)):
                        continue
                    cells_keys = [name_key(cell) for cell in cells[: MAX_COLUMNS + 1]]
                    matches = len(keys.intersection(cells_keys))
                    width = 1 + sum(map(bool, cells_keys[1:]))
                    # With no match, the first row of several cells serves for the error message.
                    score = matches, width if matches else min(width, 2), -row
                    if score > best_score:
                        best, best_score = (separator, row, reader.line_num, cells), score
        if best is None:
            raise DataError(f"{self.path} has no header in its first {HEADER_WITHIN_ROWS} rows.")
        return best


def clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip(_PADDING))


def name_key(name: str) -> str:
    """What is left of a name when letter case and spacing are disregarded.

    >>> name_key(" Petal  Length") == name_key("petal_length")
    True
    """
    plain = unicodedata.normalize("NFKC", clean(name.removeprefix("# "))).casefold()
    return " ".join(plain.replace("_", " ").split())
