"""What each column of a table holds: numbers, categories, or nothing to learn from."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from hnnlib.datasets.table_form import Column
from hnnlib.datasets.user.cells import DATE, GAP, name_key, value_key
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_numbers import Numerals

ROW_NAMES = re.compile(r"|id|index|unnamed: 0(\.\d+)?")
#: So many values may all be categories, and so few rows may count up by chance.
_FEW = 20
_NOUNS = "sample|subject|patient|participant|customer|user|case|record|specimen|order|item|row|obs"
_ID_NAME = re.compile(
    rf"(.* )?(id|uu?id|guid|identifier|({_NOUNS})id)|id .*|subject|patient|participant"
)
_SERIAL_NAME = re.compile(rf"(.* )?(no|nr|num|number|idx|key|code|serial|rowname)|#|{_NOUNS}")
_TIME_NAME = re.compile(r"t|(.* )?(time|timestamp|year|month|week|day|hour|age)s?( .*)?")


def categories(table: Table, column: int) -> tuple[Column, np.ndarray]:
    """The column with all its values, and each row's place among them."""
    key = cache(lambda text: "" if GAP.fullmatch(text) else value_key(text))
    keys = list(map(key, table.text(column)))
    places = {value: place for place, value in enumerate(sorted(set(keys)))}
    return Column(table.names[column], tuple(places)), np.array([places[k] for k in keys], float)


def holds_numbers(numerals: Numerals) -> bool:
    """Whether any other text in the column is a slip, to be named, rather than what it holds."""
    if numerals.table.cells[numerals.column].dtype == "category":
        return False
    # "1st", "2nd" and "3b" have no units.
    words = len(numerals.units) > 1 and all(map(str.isalpha, numerals.units))
    if not numerals.strays and not words:
        return True
    texts = numerals.table.text(numerals.column)
    filled = [text for text in texts if not GAP.fullmatch(text)]
    if len(set(filled)) <= min(_FEW, len(filled) / 4):  # such as 0, 1, 2 and "3+"
        return False
    share = 1 - len(numerals.strays) / len(filled)
    # Codes, such as tickets, may be mostly digits, but they have no decimals.
    decimals = re.search("[.,]", numerals.lines)
    if words:
        return bool(decimals) and share >= 0.5
    return share >= 0.9 or (share >= 0.5 and bool(decimals or len(numerals.strays) <= 2))


def unfit_text(column: Column, codes: np.ndarray, classes: int) -> str | None:
    """Why a column of text is left out, if it is."""
    assert column.values is not None
    filled = [text for code in codes.tolist() if (text := column.values[int(code)])]
    values = set(filled)
    if not values:
        return "empty"
    if len(np.unique(codes)) == 1:
        return "all one value"
    if 2 * sum(bool(DATE.fullmatch(text)) for text in values) > len(values):
        return "dates or times"
    if _is_named_id(column.name, len(values), len(filled), classes):
        return "IDs"
    if len(values) == len(filled) > 2 or len(values) > max(_FEW, len(filled) / 2):
        return "free text or IDs"
    return None


def unfit_numbers(name: str, parts: Sequence[np.ndarray], classes: int) -> str | None:
    """Why a column of numbers is left out, if it is. Each of its `parts` may count for itself.

    Being sorted, or all different, is no reason: a good measurement may be both.
    """
    for part in parts:
        filled = part[~np.isnan(part)]
        if not len(filled):
            return "empty"
        if (filled != filled.round()).any():
            return None
        distinct, words = len(np.unique(filled)), _words(name)
        if _is_named_id(name, distinct, len(filled), classes):
            return "IDs"
        if distinct >= max(_FEW, 0.9 * len(filled)) and _SERIAL_NAME.fullmatch(words):
            return "IDs"
        # Measurements that lie so close together have ties. Larger numbers are clock readings.
        counts = distinct == len(filled) >= max(_FEW, 0.8 * np.ptp(filled)) and filled.max() < 1e9
        if counts and not _TIME_NAME.fullmatch(words):
            return "row numbers"
    return None


def gives_away(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether one column tells the label of all but a few rows, by its values or their ranges."""
    classes = np.bincount(labels)
    places = np.unique(values, return_inverse=True)[1]
    pairs, counts = np.unique(places * len(classes) + labels, return_counts=True)
    order = np.lexsort((-counts, pairs // len(classes)))
    commonest = order[np.unique(pairs[order] // len(classes), return_index=True)[1]]
    wrong = len(labels) - counts[commonest].sum()
    if len(commonest) > len(labels) / 4:
        # Values that seldom repeat prove nothing, unless each class has a range of its own.
        changes = int(np.count_nonzero(np.diff(pairs[commonest] % len(classes))))
        wrong += max(changes + 1 - len(classes), 0) / 2
    return len(labels) >= _FEW and bool(wrong < 0.02 * (len(labels) - classes.max()))


def names_ids(name: str) -> bool:
    return bool(ROW_NAMES.fullmatch(name_key(name)) or _ID_NAME.fullmatch(_words(name)))


def _is_named_id(name: str, distinct: int, rows: int, classes: int) -> bool:
    """A patient's ID may repeat, but "label_id" and "shop_id" have few values."""
    many = distinct == rows or distinct > max(_FEW, rows / 10)
    return many and distinct > classes and bool(_ID_NAME.fullmatch(_words(name)))


def _words(name: str) -> str:
    """
    >>> _words("PassengerId"), _words("Sample.No.")
    ('passenger id', 'sample no')
    """
    return name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|[-.:]", " ", name))
