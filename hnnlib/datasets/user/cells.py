"""The text of a table's cells, without the differences that people do not mean."""

import re
import unicodedata
from decimal import Context, Decimal

import numpy as np

#: What people and programs write in place of a value.
MARK = re.compile(r"|n/?a|n\.a\.?|-?nan|<na>|nat|null|\\n|#n/a|#[a-z/0]+[!?]|[?.–—]|-+", re.I)
#: These words may be values instead.
GAP = re.compile(f"{MARK.pattern}|none|unknown|missing", re.I)
NUMERAL = re.compile(r"[+-]?\d{1,30}(\.\d*|,\d\d?)?([eE][+-]\d\d?)?")

_PADDING = " \t\r\n\0\x1a\xa0\u200b\u202f\u3000\ufeff"

#: From here on lie netCDF's 9.97e36 and float32's largest number.
HUGE = np.float64(9e36)
NINES = (-999, -999.9, -999.99, -9999, -9999.9, -99999, -999999)


def clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip(_PADDING))


def name_key(name: str) -> str:
    """What is left of a name when letter case and spacing are disregarded.

    >>> name_key(" Petal  Length") == name_key("petal_length")
    True
    """
    plain = unicodedata.normalize("NFKC", clean(name.removeprefix("# "))).casefold()
    return " ".join(plain.replace("_", " ").split())


def value_key(text: str) -> str:
    """One spelling for all those of a class or a category.

    Case does tell short names apart: letters of the alphabet, or genotypes.

    >>> [value_key(text) for text in ("01.50", "Robin.", "Aa")]
    ['1.5', 'robin', 'Aa']
    """
    if NUMERAL.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')).normalize(Context(prec=100)):zf}"
    key = name_key(text).rstrip(".:")
    return key if len(key) > 2 or key == "no" else text


def is_mark(values: np.ndarray, mark: float) -> np.ndarray:
    """Return which values are the mark, though a file may have rounded them to float32."""
    if abs(mark) > HUGE:
        return abs(values) > HUGE
    return (values == mark) | (values == np.float32(mark))


def likely_mark(cells: np.ndarray) -> int | None:
    """Return the position of a number such as -999 or 1e20 that lies far beyond all the others."""
    values = np.unique(cells[~np.isnan(cells)])
    if len(values) < 2:
        return None
    for end, next_one in (values[:2], values[::-1][:2]):
        is_nines = any(is_mark(end, mark) for mark in NINES) and end < 10 * min(next_one, 0)
        if is_nines or abs(end) >= max(1e19, 1e9 * abs(next_one or end)):
            return int((cells == end).argmax())
    return None
