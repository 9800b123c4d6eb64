"""Comparing the text of cells as people mean it, and recognising the marks for a missing value.

A missing value is called a *gap*. It may be an empty cell, text such as "n/a", or a number such as
-999.
"""

import re
import unicodedata
from decimal import Context, Decimal

import numpy as np

#: Text that people and programs write for a gap.
MARK = re.compile(r"|n/?a|n\.a\.?|-?nan|<na>|nat|null|\\n|#n/a|#[a-z/0]+[!?]|[?.–—]|-+", re.I)
#: The same, and three words that may mean a gap or may be real values.
GAP = re.compile(f"{MARK.pattern}|none|unknown|missing", re.I)
NUMERAL = re.compile(r"[+-]?\d{1,30}(\.\d*|,\d\d?)?([eE][+-]\d\d?)?")

_PADDING = " \t\r\n\0\x1a\xa0\u200b\u202f\u3000\ufeff"

#: Numbers beyond this mark a gap, as netCDF's 9.97e36 and float32's largest number do.
HUGE = np.float64(9e36)
#: Numbers that often mark a gap.
NINES = (-999, -999.9, -999.99, -9999, -9999.9, -99999, -999999)


def clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip(_PADDING))


def name_key(name: str) -> str:
    """Return a name without its letter case and spacing, so that names can be compared.

    >>> name_key(" Petal  Length") == name_key("petal_length")
    True
    """
    plain = unicodedata.normalize("NFKC", clean(name.removeprefix("# "))).casefold()
    return " ".join(plain.replace("_", " ").split())


def value_key(text: str) -> str:
    """Return the same text for all the spellings of a class or a category.

    Names of one or two letters keep their case, since it tells letters or genotypes apart.

    >>> [value_key(text) for text in ("01.50", "Robin.", "Aa")]
    ['1.5', 'robin', 'Aa']
    """
    if NUMERAL.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')).normalize(Context(prec=100)):zf}"
    key = name_key(text).rstrip(".:")
    return key if len(key) > 2 or key == "no" else text


def is_mark(values: np.ndarray, mark: float) -> np.ndarray:
    """Return which values equal the mark, even if a file has rounded them to float32."""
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
