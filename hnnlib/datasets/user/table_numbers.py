"""A table's numbers, with a decimal point or a decimal comma, and perhaps a unit."""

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
_OTHER_MARK = "has another decimal mark than other cells, or than the setting decimal."
_EITHER_WAY = "may have decimals or thousands, and no cell tells. Pass decimal='.' or decimal=','."


class Numerals:
    """A column as bare numerals, whose values wait for the whole table's decimal mark."""

    def __init__(self, table: Table, column: int, trained: Column | None = None) -> None:
        self.table, self.column, cells = table, column, table.cells[column]
        #: The numeral of each word that stands for one.
        self.meanings = {"true": "1", "false": "0", "missing": "", "unknown": ""}
        for marks, numeral in ((table.options.gap_marks, ""), (table.options.zero_marks, "0")):
            self.meanings |= {clean(mark).casefold(): numeral for mark in marks}
        #: The cells that are true numbers, which need no decimal mark.
        self.typed = np.full(len(cells), np.nan)
        if cells.dtype.kind in "biuf":
            self.typed, cells = cells.to_numpy(float, na_value=np.nan), pd.Series([""])
        elif not isinstance(cells.dtype, pd.StringDtype):
            is_number = (cells := cells.astype(object)).map(lambda c: isinstance(c, Real | Decimal))
            self.typed = cells.where(is_number).to_numpy(float, na_value=np.nan)
            cells = cells.mask(is_number).map(str, na_action="ignore").astype(object)
        #: It is "" for a gap, "?" for text, "-" for a dash and "--" for a padded one.
        self.numerals = pa.array(cells, pa.large_string(), from_pandas=True).fill_null(_GAP)
        self.units: Sequence[str] = [""]
        #: Most columns are written so, and need few of the searches below.
        self.is_plain = self.find(r"-?\d+(\.\d+)?([eE][-+]?\d+)?|", False) is None
        if not self.is_plain and self.find(f"{_ANY_NUMBER.pattern}|", False) is not None:
            bare, self.units = zip(*map(cache(self._bare), self.numerals.to_pylist()), strict=True)
            self.numerals = pa.array(bare, pa.large_string())
        self.unit = trained.unit if trained else next(filter(None, self.units), "")
        #: A new table may leave out a unit that does not set the scale.
        self.may_be_bare = bool(trained and not _MULTIPLE.fullmatch(self.unit))
        self.marks = {m for m in ".," if (m == "." and self.is_plain) or self.misfit(m) is None}
        #: Amounts such as "5,00 €" are often text, which keeps its decimal mark in any table.
        shown = min(self.marks) if len(self.marks) == 1 else None
        usual = trained.mark if trained and self.marks else None
        self.own_mark = (shown or usual) if any(self.units) else None

    def find(self, pattern: str, matches: bool = True) -> int | None:
        """Return the position of the first numeral that matches, or does not."""
        found = np.asarray(pc.match_substring_regex(self.numerals, f"^(?:{pattern})$")) == matches
        return int(found.argmax()) if found.any() else None

    def misfit(self, mark: str) -> int | None:
        """Return the position of the first cell that is no number with this decimal mark."""
        return self.find(f"{_NUMBER[mark]}|[-?]*", False)

    def error(self, position: Any, problem: str) -> DataError:
        """In `problem`, CELL stands for the cell."""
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
    """Return the one mark that makes a number of every cell. `usual` serves if no cell tells."""
    marks, plain = set(table.options.decimal or ".,"), [c for c in columns if not c.own_mark]
    for column in plain:
        if not marks & column.marks:
            raise column.error(max(column.misfit(mark) or 0 for mark in marks), _OTHER_MARK)
        marks &= column.marks
    shown = marks if len(marks) == 1 else {c.own_mark for c in columns if c.own_mark}
    if table.options.decimal or shown == {","}:
        return min(shown)
    # Programs write these tables with a point. Still, 4.282 beside 921 may well be 4282.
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
