"""A table's numbers, with a decimal point or a decimal comma, and perhaps a unit."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from hnnlib.datasets.user.cells import GAP, clean
from hnnlib.datasets.user.reading import quoted
from hnnlib.datasets.user.table import Table
from hnnlib.errors import DataError

_TYPOGRAPHY = str.maketrans("\u2212\uff0d\uff0e\uff05\xa0\u2009\u202f\u2019\n", "--.%   ' ")
_TRUTH = {"true": "1", "false": "0"}
_MONEY = r"[A-Z]{0,2}[$¢£¥\u20a0-\u20c0\uffe5]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?"
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<before>{_MONEY})? ?(?P<number>[-+(]?[\d.,][\d.,' ]*([eE][-+]?\d+)?)"
    rf"\)? ?(?P<after>%|{_MONEY}|°|°?[^\W\d_]{{1,4}})?\)?"
)
_NUMBER = {
    mark: rf"[+-]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:(?:(?:[{other}]\d\d)*[{other}]\d{{3}})+"
    rf"|(?: \d{{3}})+|(?:'\d{{3}})+))(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
    for mark, other in (".,", ",.")
}
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}(?:[eE][+-]?\d+)?"
# These search a whole column at once, with a cell on each line. The usual form is tried first.
_STRAY = re.compile(rf"^(?!(?:-?\d+(?:\.\d+)?|{_NUMBER['.']}|{_NUMBER[',']}|nan)$)", re.MULTILINE)
_DOUBTFUL = re.compile(rf"^{_EITHER_WAY}$", re.MULTILINE)
_SHOWS = {
    mark: re.compile(rf"^(?=.*[.,])(?!{_EITHER_WAY}$){number}$", re.MULTILINE)
    for mark, number in _NUMBER.items()
}


class Numerals:
    """A column as bare numerals, whose values wait for the whole table's decimal mark."""

    def __init__(self, table: Table, column: int) -> None:
        self.table, self.column = table, column
        #: One cell a line, with "nan" for a gap. A column that holds no text has `_values` instead.
        self.lines, self._values = "", None
        #: The position of the first cell with each unit, and those of cells that are no numbers.
        self.units: dict[str, int] = {}
        self.strays: list[int] = []
        cells = table.cells[column]
        if cells.dtype.kind in "biuf":
            self._values = cells.to_numpy(float, na_value=np.nan)
            return
        texts = cells.to_numpy(object, na_value="").tolist()
        if not isinstance(cells.dtype, pd.StringDtype):
            # A true number must not be taken for thousands, as the text 1.234 could be.
            texts = [f"{t:.17e}" if isinstance(t, float) else str(t) for t in texts]
        self.lines = "\n".join(text or "nan" for text in texts)
        if self.lines.count("\n") >= len(texts) or _STRAY.search(self.lines):
            numerals, units = zip(*map(cache(_bare), texts), strict=True)
            self.lines = "\n".join(numerals)
            self.units = {unit: units.index(unit) for unit in _first(units) if unit}
            self.strays = [position for position, text in enumerate(numerals) if text == "?"]

    def find(self, pattern: re.Pattern[str]) -> int | None:
        match = pattern.search(self.lines)
        return self.lines.count("\n", 0, match.start()) if match else None

    def own_mark(self) -> str | None:
        """Amounts such as "5,00 €" are often text, which keeps its decimal mark in any table."""
        marks = [mark for mark in ".," if self.units and _SHOWS[mark].search(self.lines)]
        return marks[0] if len(marks) == 1 else None

    def cell(self, position: int) -> str:
        return quoted(self.table.text(self.column)[position])

    def error(self, position: int, problem: str) -> DataError:
        return self.table.error(position, self.column, f"{self.cell(position)} {problem}")

    def values(self, mark: str, unit: str = "") -> np.ndarray:
        """Float64, with NaN for gaps. `unit` is the one that the column must have, if any."""
        if self.strays:
            advice = "Correct or empty the cell, or name its column in ignore_columns."
            raise self.error(self.strays[0], f"is not a number. {advice}")
        unit = unit or next(iter(self.units), "")
        for other, position in self.units.items():
            if other != unit:
                raise self.error(position, f"is not in {unit}, as this column is. Use one unit.")
        values = self._values
        if values is None:
            values = np.array(_with_point(self.lines, self.own_mark() or mark).split("\n"), float)
        if unit == "%":
            signed = np.array(["%" in t or "％" in t for t in self.table.text(self.column)])
            if (doubtful := ~signed & (abs(values) > 1)).any():
                problem = "has no % sign, in a column of percentages. Add it, or write a fraction."
                raise self.error(int(doubtful.argmax()), problem)
            values = np.where(signed, values / 100, values)
        if (large := abs(values) > np.finfo(np.float32).max).any():
            raise self.error(int(large.argmax()), "is infinite, or too large for float32.")
        return values


def _first(units: Sequence[str]) -> list[str]:
    """Words beside numbers may be of any variety, and a few show that they are no one unit."""
    return list(dict.fromkeys(units))[:10]


def _bare(cell: str) -> tuple[str, str]:
    """A cell's numeral and unit. The numeral is "nan" for a gap, and "?" for any other text.

    >>> _bare("($5.00)"), _bare("1 234,5 %"), _bare("n/a"), _bare("about 5")
    (('-5.00', '$'), ('1 234,5', '%'), ('nan', ''), ('?', ''))
    """
    text = clean(cell).translate(_TYPOGRAPHY)
    if GAP.fullmatch(text):
        return "nan", ""
    if re.fullmatch(r"[\d.,]+-", text):  # as accounting software writes it
        text = "-" + text[:-1]
    match = _WITH_UNIT.fullmatch(_TRUTH.get(text.lower(), text))
    if match is None or text.count("(") != text.count(")"):
        return "?", ""
    numeral = (match["sign"] + match["number"].rstrip()).replace("(", "-")
    if match["before"] in ("$", "£", "¥", "₹") and "," in numeral and _DOUBTFUL.match(numeral):
        numeral += "."  # where these signs lead, a comma groups thousands
    unit = (match["before"] or "") + (match["after"] or "")
    return ("?", "") if _STRAY.match(numeral) else (numeral, unit)


def decimal_mark(table: Table, columns: Sequence[Numerals], usual: str | None = None) -> str:
    """The one mark that makes a number of every cell. `usual` serves if no cell tells."""
    point, comma = (_first_cell(columns, _SHOWS[mark]) for mark in ".,")
    if point and comma:
        if len(others := [column for column in columns if not column.own_mark()]) < len(columns):
            return decimal_mark(table, others, usual)
        place = table.place(comma[1]).rpartition(", ")[2]
        rival = f"{comma[0].cell(comma[1])} in {place} has a decimal comma"
        raise point[0].error(point[1], f"has a decimal point, but {rival}. Use one throughout.")
    grouped = _first_cell(columns, re.compile(r"\." if comma else ","))
    # Where commas separate cells, 1.234 is not taken for a thousand and more.
    if not (point or comma) and (grouped or table.separator != ","):
        doubtful = grouped or _first_cell(columns, _DOUBTFUL)
        if usual or not doubtful:
            return usual or "."
        column, position = doubtful
        if grouped or table.separator == ";":
            text = column.lines.split("\n")[position]
            ways = float(text.replace(",", "")), float(text.replace(".", "").replace(",", "."))
            raise column.error(
                position,
                f"may be {ways[0]:g} or {ways[1]:g}, and no other cell tells which. Save the "
                f"numbers without thousands separators, and not with exactly three decimals.",
            )
        table.notes.append(f"Numbers such as {column.cell(position)} have a decimal point.")
    if comma:
        table.notes.append("Numbers were read with a decimal comma.")
    if grouped:
        example = grouped[0].cell(grouped[1])
        table.notes.append(f"Numbers such as {example} have thousands separators.")
    return "," if comma else "."


def _with_point(numerals: str, mark: str) -> str:
    return re.sub(r"[ ',]" if mark == "." else r"[ '.]", "", numerals).replace(",", ".")


def _first_cell(
    columns: Sequence[Numerals], pattern: re.Pattern[str]
) -> tuple[Numerals, int] | None:
    return next(((c, found) for c in columns if (found := c.find(pattern)) is not None), None)
