"""A table's numbers, with a decimal point or a decimal comma."""

import re
from array import array
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hnnlib.datasets.user.reading import quoted
from hnnlib.datasets.user.table import Table, clean
from hnnlib.errors import DataError

_MARK_NAMES = {".": "point", ",": "comma"}
_TYPOGRAPHY = str.maketrans("\u2212\uff0d\uff0e\xa0\u2009\u202f\u2019", "--.   '")
_TRUTH = {"true": 1.0, "false": 0.0}
_NOT_PLAIN = {mark: re.compile(rf"[^0-9eE+\-{mark} ;]") for mark in ".,"}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}(?P<group>[ '{other}])\d{{3}}((?P=group)\d{{3}})*)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class _Reading:
    """The columns as read with one decimal mark, up to the first cell that it cannot read."""

    def __init__(self, table: Table, columns: Sequence[int], mark: str) -> None:
        self.mark = mark
        self.rows: list[int] = []
        self.values = array("f")
        #: (row, column, text) of the cell that stopped it, and of the first with grouped digits.
        self.failure: tuple[int, int, str] | None = None
        self.grouped: tuple[int, int, str] | None = None
        for row, cells in table.rows():
            self.rows.append(row)
            if not self._add_plain([cells[column] for column in columns]):
                for column in columns:
                    if not self._add_cell(row, column, clean(cells[column])):
                        return

    def _add_plain(self, cells: list[str]) -> bool:
        """The fast path, for a row of nothing but bare numbers."""
        joined = ";".join(cells)
        if not _NOT_PLAIN[self.mark].search(joined) and joined.count(";") == len(cells) - 1:
            with suppress(ValueError):
                self.values.fromlist(list(map(float, joined.replace(",", ".").split(";"))))
                return True
        return False

    def _add_cell(self, row: int, column: int, text: str) -> bool:
        value = parse_number(text, self.mark)
        if value is None:
            self.failure = row, column, text
            return False
        if self.grouped is None and ("," if self.mark == "." else ".") in text.translate(
            _TYPOGRAPHY
        ):
            self.grouped = row, column, text
        self.values.append(value)
        return True


def read_numbers(table: Table, columns: Sequence[int]) -> np.ndarray:
    """The columns as float32, by the one decimal mark that makes a number of every cell."""
    reading = _Reading(table, columns, ".")
    # Where commas separate cells, 1.234 is not taken for a thousand and more.
    if reading.failure or reading.grouped or table.separator != ",":
        reading = _choose(table, reading, _Reading(table, columns, ","))
    if reading.mark == ",":
        table.notes.append("Numbers were read with a decimal comma.")
    if reading.grouped:
        row, _, text = reading.grouped
        table.notes.append(f"Numbers such as {text!r}, in row {row}, have thousands separators.")
    values = np.frombuffer(reading.values, np.float32).reshape(-1, len(columns))
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise table.error(
            reading.rows[row], columns[column], "the number is too large for float32."
        )
    return values


def parse_number(text: str, mark: str) -> float | None:
    """The value of `text` if `mark` is the decimal mark, or None.

    >>> parse_number("1.234,5", ","), parse_number("1.23,4", ",")
    (1234.5, None)
    """
    text = text.translate(_TYPOGRAPHY)
    if match := _NUMBER[mark].fullmatch(text):
        with suppress(ValueError):
            return float(text.replace(match["group"] or " ", "").replace(",", "."))
    return _TRUTH.get(text.lower())


def _choose(table: Table, point: _Reading, comma: _Reading) -> _Reading:
    if point.failure and comma.failure:
        raise _unreadable(table, point, comma)
    if point.failure or comma.failure:
        return comma if point.failure else point
    if doubtful := point.grouped or (comma.grouped if table.separator == ";" else None):
        row, column, text = doubtful
        raise table.error(
            row,
            column,
            f"{text!r} may be {parse_number(text, '.'):g} or {parse_number(text, ','):g}, and no "
            f"other cell tells which. Save the numbers without thousands separators, and with "
            f"more or fewer than three decimals.",
        )
    if comma.grouped:
        table.notes.append(f"The point in numbers such as {comma.grouped[2]!r} is a decimal point.")
    return point


def _unreadable(table: Table, *readings: _Reading) -> DataError:
    """Blame the cell that stopped the reading which got further."""
    rival, best = sorted(readings, key=lambda reading: len(reading.values))
    assert best.failure and rival.failure
    row, column, text = best.failure
    if not text:
        problem = "the cell is empty. Fill it in, or delete its row."
    elif parse_number(text, rival.mark) is not None:
        other_row, _, other_text = rival.failure
        problem = (
            f"{text!r} has a decimal {_MARK_NAMES[rival.mark]}, but {other_text!r} in row "
            f"{other_row} has a decimal {_MARK_NAMES[best.mark]}. Use one throughout."
        )
    else:
        problem = f"{quoted(text)} is not a number. Correct it, or delete its row or column."
    return table.error(row, column, problem)
