"""Parsing a table's numbers, with a decimal point or a decimal comma, and perhaps a unit.

"1,234" alone is ambiguous. So each column is first reduced to `Numerals`, then `decimal_mark` looks
at all of them, and only then are their values computed.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hnnlib.datasets.data import Column
from hnnlib.datasets.user.cells import HUGE, MARK, clean, is_mark
from hnnlib.datasets.user.reading import quoted
from hnnlib.datasets.user.table import Table
from hnnlib.errors import DataError

_TYPOGRAPHY = str.maketrans("\u2212\uff0d\uff0e\uff05\xa0\u2009\u202f\u2019\n", "--.%   ' ")
_MONEY = r"[A-Z]{0,2}[$¢£¥\u20a0-\u20c0\uffe5]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?"
_DASH = re.compile(rf"({_MONEY})? *[-–—] *({_MONEY})?")
_MULTIPLE = re.compile(rf"({_MONEY})?([kKMB]|[bm]n|[Mm]io|Mrd|Tsd)|({_MONEY})m")
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+(]?) *(?P<before>{_MONEY})? *(?P<number>[-+(]?[\d.,][\d.,' ]*([eE][-+]?\d+)?)"
    rf"\)? ?(?P<after>%|{_MONEY}|°|°?[^\W\d_]{{1,12}}(/[^\W\d_]{{1,4}})?)?\)?"
)
_NUMBER = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{other}]\d\d)*(?:[{other}]\d{{3}})+"
    rf"|(?: \d{{3}})+|(?:'\d{{3}})+))(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    for mark, other in (".,", ",.")
}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()), re.ASCII)
_GROUPED = r".*\d[., ']\d{3}[.,].*"
_GAP, _NAN = (pa.scalar(text, pa.large_string()) for text in ("", "nan"))

_TEXT = (
    "is not a number. Correct it, or say what it means with gap_marks=[CELL] or zero_marks=[CELL], "
    "or name its column in categories or ignore_columns."
)
_ZERO_OR_GAP = "may be Excel's way to write 0, or a gap. Pass zero_marks=['-'] or gap_marks=['-']."
_TOO_LARGE = "is infinite or too large. If it marks no data, pass gap_marks=[CELL]."
_OTHER_UNIT = "is not {} like the column's numbers. Use one unit, or train it as categories."
_OTHER_MARK = "has a decimal mark that differs from that of other cells, or from `decimal`."
_EITHER_WAY = (
    "may have a decimal mark or a thousands separator, and no other cell shows which. "
    "Pass decimal='.' or decimal=','."
)


class Numerals:
    """A column's cells as text without units, whose values depend on the table's decimal mark.

    `trained` says how a model read this column in training, if the table is one to predict on.
    """

    def __init__(self, table: Table, column: int, trained: Column | None = None) -> None:
        self.table, self.column, cells = table, column, table.cells[column]
        #: The number, as text, that each special word stands for. "" is a gap.
        self.meanings = {"true": "1", "false": "0", "missing": "", "unknown": ""}
        for marks, numeral in ((table.options.gap_marks, ""), (table.options.zero_marks, "0")):
            self.meanings |= {clean(mark).casefold(): numeral for mark in marks}
        #: The cells that were stored as numbers, and so need no decimal mark. The others are NaN.
        self.typed = np.full(len(cells), np.nan)
        if cells.dtype.kind in "biuf":
            self.typed, cells = cells.to_numpy(float, na_value=np.nan), pd.Series([""])
        elif not isinstance(cells.dtype, pd.StringDtype):
            is_number = (cells := cells.astype(object)).map(lambda c: isinstance(c, Real | Decimal))
            self.typed = cells.where(is_number).to_numpy(float, na_value=np.nan)
            cells = cells.mask(is_number).map(str, na_action="ignore").astype(object)
        #: Each cell's number as text. It is "" for a gap, "?" for other text, "-" for a dash, and
        #: "--" for a dash that is padded with spaces.
        self.numerals = pa.array(cells, pa.large_string(), from_pandas=True).fill_null(_GAP)
        self.units: Sequence[str] = [""]
        #: Whether all cells look like "-1.5" or "2e3". Most columns do, and skip the slow parsing.
        self.is_plain = self.find(r"-?\d+(\.\d+)?([eE][-+]?\d+)?|", False) is None
        if not self.is_plain and self.find(f"{_ANY_NUMBER.pattern}|", False) is not None:
            bare, self.units = zip(*map(cache(self._bare), self.numerals.to_pylist()), strict=True)
            self.numerals = pa.array(bare, pa.large_string())
        self.unit = trained.unit if trained else next(filter(None, self.units), "")
        #: Whether cells may omit the unit. In a new table they may, unless it is one like "k".
        self.may_be_bare = bool(trained and not _MULTIPLE.fullmatch(self.unit))
        #: The decimal marks with which every cell is a number.
        self.marks = {m for m in ".," if (m == "." and self.is_plain) or self.misfit(m) is None}
        # A column of amounts such as "5,00 €" is often stored as text, so its decimal mark may
        # differ from that of the rest of the table.
        shown = min(self.marks) if len(self.marks) == 1 else None
        usual = trained.mark if trained and self.marks else None
        self.own_mark = (shown or usual) if any(self.units) else None

    def find(self, pattern: str, matches: bool = True) -> int | None:
        """Return the position of the first numeral that matches or, if not `matches`, does not."""
        found = np.asarray(pc.match_substring_regex(self.numerals, f"^(?:{pattern})$")) == matches
        return int(found.argmax()) if found.any() else None

    def misfit(self, mark: str) -> int | None:
        """Return the position of the first cell that is no number with this decimal mark."""
        return self.find(f"{_NUMBER[mark]}|[-?]*", False)

    def error(self, position: Any, problem: str) -> DataError:
        """Return a DataError that quotes the cell. In `problem`, CELL stands for its text."""
        cell = quoted(self.table.text(self.column)[position])
        return self.table.error(position, self.column, f"{cell} {problem.replace('CELL', cell)}")

    def values(self, mark: str) -> np.ndarray:
        """Return float64 numbers, with NaN for gaps."""
        plain, mark = self.numerals, self.own_mark or mark
        if not self.is_plain or mark == ",":
            amounts = re.search(_MONEY, self.unit) or self.find(_GROUPED) is not None
            for pattern, problem in ((r"\?", _TEXT), ("-+" if amounts else "--", _ZERO_OR_GAP)):
                if (position := self.find(pattern)) is not None:
                    raise self.error(position, problem)
            groups = "[ ',]|^-$" if mark == "." else "[ '.]|^-$"
            plain = pc.replace_substring(pc.replace_substring_regex(plain, groups, ""), ",", ".")
        parsed = np.asarray(pc.if_else(pc.equal(plain, _GAP), _NAN, plain).cast(pa.float64()))
        values = np.where(np.isnan(parsed), self.typed, parsed)
        for text, meaning in self.meanings.items():
            with suppress(ValueError):  # a mark that is a number may be spelt in other ways
                number = float(text.replace(",", "."))
                values = np.where(is_mark(values, number), float(meaning or "nan"), values)
        if (large := abs(values) > HUGE).any():
            raise self.error(large.argmax(), _TOO_LARGE)
        units, unit = np.array(self.units), self.unit
        is_bare = (units == "") & bool(self.may_be_bare or re.fullmatch(_MONEY, unit))
        is_bare = is_bare & ((unit != "%") | (abs(values) <= 1))  # as a workbook stores them
        if (unfit := (units != unit) & ~is_bare & (abs(values) > 0)).any():
            if unit in units and (unfit & (units == "")).mean() > 0.5:
                unfit, unit = units != "", ""  # the few cells with a unit are the odd ones
            raise self.error(unfit.argmax(), _OTHER_UNIT.format(f"in {unit}" if unit else "plain"))
        return np.where(units == "%", values / 100, values)

    def _bare(self, cell: str) -> tuple[str, str]:
        """Return a cell's numeral and unit."""
        text = clean(cell).translate(_TYPOGRAPHY)
        if not text.isascii():  # digits of another script
            text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
        key = "-" if _DASH.fullmatch(text) else text.casefold()
        if key in self.meanings:
            return self.meanings[key], ""
        if MARK.fullmatch(key):
            return "" if key != "-" else "--" if len(cell.lstrip()) > 1 else "-", ""
        # Accounting software may write the minus last.
        match = _WITH_UNIT.fullmatch(f"-{text[:-1]}" if text.endswith("-") else text)
        if match is None or text.count("(") != text.count(")"):
            return "?", ""
        numeral = (match["sign"] + match["number"].rstrip()).replace("(", "-")
        if match["before"] in ("$", "£", "¥", "₹") and re.fullmatch(r"-?[1-9]\d*,\d{3}", numeral):
            numeral += "."  # where these signs lead, a comma groups thousands
        unit = (match["before"] or "") + (match["after"] or "")
        return (numeral, unit) if _ANY_NUMBER.fullmatch(numeral) else ("?", "")


def decimal_mark(table: Table, columns: Sequence[Numerals], usual: str | None) -> str:
    """Return the decimal mark with which every cell is a number.

    If the cells fit both marks, and it matters which, `usual` decides. Without it, that is an
    error.
    """
    marks, plain = set(table.options.decimal or ".,"), [c for c in columns if not c.own_mark]
    for column in plain:
        if not marks & column.marks:
            raise column.error(max(column.misfit(mark) or 0 for mark in marks), _OTHER_MARK)
        marks &= column.marks
    shown = marks if len(marks) == 1 else {c.own_mark for c in columns if c.own_mark}
    if table.options.decimal or shown == {","}:
        return min(shown)
    # Tables that are separated by commas or spaces, Parquet files and DataFrames are written by
    # programs, which use a point. Even there, 4.282 beside 921 may well mean 4282.
    by_program = table.separator in (",", " ") or table.header_row is None
    for column in (column for column in plain if len(column.marks) == 2):
        if (doubtful := column.find(r".*\..*")) is None:
            doubtful = None if shown == {"."} else column.find(".*,.*")
        elif (shown == {"."} or by_program) and column.find(r"-?[1-9]\d\d") is None:
            continue
        if doubtful is not None:
            if usual and shown != {"."}:
                return usual
            raise column.error(doubtful, _EITHER_WAY)
    return "."
