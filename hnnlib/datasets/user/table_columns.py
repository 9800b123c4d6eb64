"""Deciding what each column of a table holds.

It may hold numbers, categories, image paths, or nothing to learn from, such as IDs and dates.
"""

import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np

from hnnlib.datasets.data import Column
from hnnlib.datasets.files import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES, composed, suffix_of
from hnnlib.datasets.user.cells import MARK, clean, name_key, value_key
from hnnlib.datasets.user.reading import some_of
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_numbers import Numerals
from hnnlib.errors import DataError

ROW_NAMES = re.compile(r"|id|unnamed: 0(\.\d+)?")
#: pandas and R give these names to row numbers. A measurement may be called "index" too.
_INDEX = ("index", "level 0", "rownames", "row names")
RECODED = "the label in another form"
#: A column with at most this many values may be a category. In fewer rows than this, a pattern such
#: as rising numbers may be chance.
FEW = 20
_NOUNS = "sample|subject|patient|participant|customer|user|case|record|specimen|order|item|row|obs"
_ID_NAME = re.compile(
    rf"(.* )?(id|uu?id|guid|identifier|({_NOUNS}|u?subj|study)id)|id .*|subject|patient|participant"
)
_SERIAL_NAME = re.compile(rf"(.* )?(no|nr|num|number|idx|key|code|serial|rownames?)|#|{_NOUNS}")
_TIME_NAME = re.compile(r"t|(.* )?(time|timestamp|year|month|week|day|hour|age)s?( .*)?")
_DATE_NAME = re.compile(
    r"(?!.*\bto date)(.* )?(dates?|datetime|timestamp|dt|\w*datum|fecha|dob|birthday)\d?( .*)?"
    r"|.*\w(?<!candi)date|.*ed (at|on)|day|when|ts|(.* )?(created|updated|modified)"
)
_MONTH = (
    "(jan(uary?)?|feb(ruary?)?|mar(ch)?|apr(il)?|may|ju(ne?|ly?)|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_DATE = re.compile(
    r"(\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.] ?\d\d?[-/.] ?(\d\d){1,2}|(19|20)\d\d[-/][01]\d"
    rf"|[01]\d/(19|20)\d\d|\d\d?:\d\d(:\d\d)?)([ t.,].*)?|(\d{{8}}t|\d\d?{_MONTH})\d.*"
    rf"|(\w+,? )?(\d\d?\w*[-. ]+)?{_MONTH}[-., ]+\d.*",
    re.IGNORECASE,
)
#: In a column that is named like a date, a year or a day and month is enough to be a date.
_DIGITS = re.compile(r"\d{4}|\d[/.]\d")
_YYYYMMDD = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([0-5]\d){2,3})?")

PATH_NAMES = ("path", "image", "file", "filename", "filepath", "image path", "file name")
_ROWS_INSPECTED = 20


def category_values(table: Table, column: int, known: Collection[str] | None) -> list[str]:
    """Return each row's category in one spelling, or "" for a gap.

    `known` holds the values that a model was trained on. Each of them keeps its exact spelling.
    """
    texts, marks = table.text(column), set(map(name_key, table.options.gap_marks))
    gaps = {text for text in set(texts) if MARK.fullmatch(text) or name_key(text) in marks}
    keys = {text: "" if text in gaps else value_key(text) for text in set(texts)}
    if known is None:
        # Numbers such as 1.1 and 1.10 stay apart, since they may be versions. Among codes of one or
        # two letters, "NA" and "-" are codes too, if the column has another mark for gaps.
        counts = Counter(keys.values())
        known = {t for t, key in keys.items() if counts[key] > 1 and re.fullmatch(r"\d+\.\d+", key)}
        if len(gaps) > 1 and all(len(key) <= 2 for key in counts):
            known |= {"NA", "Na", "-"} - set(table.options.gap_marks)
    keys |= {text: text for text in known}
    return [keys[text] for text in texts]


def holds_numbers(numerals: Numerals) -> bool:
    """Return whether a column is meant to hold numbers, even if some cells hold other text.

    If it is, those cells are mistakes, and an error will name them. If not, it is a category.
    """
    units = {unit for unit in numerals.units if unit[:1].isalpha()}
    if numerals.is_plain or (numerals.find(r"\?") is None and len(units) < 2):
        return numerals.unit != "more"  # 2, 4 and "5more" are categories
    texts = numerals.table.text(numerals.column)
    cells = list(zip(texts, numerals.numerals.to_pylist(), strict=True))
    strays = [text.lower() for text, numeral in cells if numeral == "?"]
    numbers = [text for text, numeral in cells if numeral != "?" and not MARK.fullmatch(text)]
    words, filled = set(strays), len(strays) + len(numbers)
    if not re.search(r"\d", "".join(numbers)) or len(units) > 4:  # such as the seats 12A and 3F
        return False
    if len({*words, *numbers}) <= min(FEW, filled / 4):  # such as 0, 1, 2 and "3+", or "1st"
        return not units and (words <= {"none", "nil", "zero", "no"} or len(strays) <= 2)
    # Codes, such as tickets, may be mostly digits, but they have no decimals.
    most = 0.9 if numerals.find(".*[.,].*") is None else 0.5
    return len(words) <= min(3, len(set(numbers))) or len(numbers) >= most * filled


def why_unfit(column: Column, cells: np.ndarray, labels: np.ndarray) -> str | None:
    """Return why a column should be left out of the features, or None to keep it.

    `cells` holds its numbers or, for a category, indices into `column.values`.
    """
    filled = ~column.gaps(cells)
    values, counts = np.unique(cells[filled], return_counts=True)
    rows, classes, name = int(filled.sum()), labels.max() + 1, _words(column.name)
    if not rows:
        return "empty"
    if _holds_dates(column, values, counts):
        return "dates or times"
    if len(values) <= classes and any(_tells_label(cells[r], labels[r]) for r in (filled, ...)):
        return RECODED
    if (values != values.round()).any():
        return None
    # A patient's ID may repeat, but "shop_id" has few values.
    many = len(values) > classes and (len(values) == rows or len(values) > max(FEW, rows / 10))
    if many and _ID_NAME.fullmatch(name):
        return "IDs"
    if column.values is not None:
        single = (counts == 1).sum()
        if single == rows > 2 or (len(values) > FEW and 2 * single > rows):
            return "free text or IDs"
        return "all one value" if len(np.unique(cells)) == 1 else None
    if len(values) >= max(FEW, 0.9 * rows) and _SERIAL_NAME.fullmatch(name):
        return "IDs"
    # Being sorted, or all different, does not make a column row numbers. But whole numbers that
    # nearly fill their range would have ties if they were measurements.
    is_dense = rows >= max(FEW, 0.8 * np.ptp(values))
    return "row numbers" if _may_count(name, cells) and (is_dense or name in _INDEX) else None


def one_hot_labels(rows: np.ndarray, labels: np.ndarray) -> list[int]:
    """Return the columns that are the label in one-hot form, for all classes or all but one."""
    classes = labels[rows.argmax(0)]
    found = [n for n, cells in enumerate(rows.T) if (cells == (labels == classes[n])).all()]
    return found if len(labels) >= FEW and len(set(classes[found])) >= labels.max() else []


def numbers_sorted_rows(column: Column, cells: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether these could be the row numbers of a table that was sorted by its labels."""
    rises = column.values is None and len(cells) >= FEW and (np.diff(cells) > 0).all()
    is_sorted = rises and np.count_nonzero(np.diff(labels)) <= labels.max() + 0.04 * len(labels)
    return bool(is_sorted and _may_count(_words(column.name), cells))


def names_ids(name: str) -> bool:
    """Return whether a column's name says that it holds IDs or row names."""
    words = _words(name)
    return bool(ROW_NAMES.fullmatch(name_key(name)) or _ID_NAME.fullmatch(words) or words in _INDEX)


def _holds_dates(column: Column, values: np.ndarray, counts: np.ndarray) -> bool:
    is_named = _DATE_NAME.fullmatch(_words(column.name))
    if column.values is not None:
        texts = [column.values[int(place)] for place in values]
        is_date = [bool(_DATE.fullmatch(t) or (is_named and _DIGITS.search(t))) for t in texts]
        return bool(counts[is_date].sum() > 0.9 * counts.sum())
    # Spreadsheets count days from 1900, and programs count seconds from 1970 or write 20210301.
    middle, high = values[len(values) // 2], values[-1]
    if middle > 10_000 and is_named:
        return bool(high < 80_000 or middle > 100_000)
    return all(_YYYYMMDD.fullmatch(f"{value:.15g}") for value in values)


def _tells_label(cells: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether all but a few rows have the label that is commonest with their value."""
    places = np.unique(cells, return_inverse=True)[1]
    right = sum(np.bincount(labels[places == place]).max() for place in range(places.max() + 1))
    wrong, by_chance = len(labels) - right, len(labels) - np.bincount(labels).max()
    return bool(len(labels) >= FEW and wrong < 0.02 * by_chance)


def _may_count(name: str, cells: np.ndarray) -> bool:
    """Return whether these are whole numbers, all different, and not times or clock readings."""
    whole = (cells == cells.round()).all() and cells.max() < 1e9
    return whole and len(np.unique(cells)) == len(cells) and not _TIME_NAME.fullmatch(name)


def _words(name: str) -> str:
    """Return a column's name as lower-case words.

    >>> _words("PassengerId"), _words("Sample.No.")
    ('passenger id', 'sample no')
    """
    return name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|[-.:]", " ", name))


def image_column(table: Table, passed_over: Collection[int] = ()) -> int | None:
    """Return the column whose first cells name image files, or None."""
    suffixes = IMAGE_SUFFIXES | UNREADABLE_SUFFIXES
    top = enumerate(table.cells.iloc[:_ROWS_INSPECTED].to_numpy(object).T)
    images = (n for n, cells in top if any(suffix_of(clean(str(c))) in suffixes for c in cells))
    columns = [column for column in images if column not in passed_over]
    columns = [c for c in columns if name_key(table.names[c]) in PATH_NAMES] or columns
    if len(columns) > 1:
        raise DataError(
            f"{table.place(None)}: the columns "
            f"{some_of([table.names[column] for column in columns])} all name images. "
            f"Call the one to classify 'path', or name the others in ignore_columns."
        )
    return columns[0] if columns else None


def read_paths(table: Table, column: int) -> np.ndarray:
    """Return the image paths in a column, which may have been written on another system.

    Relative paths start from the table's folder or, for a DataFrame, from the working directory.
    """

    @cache
    def entries(folder: Path) -> dict[str, list[str]]:
        names = sorted((entry.name for entry in folder.iterdir()), key=_fold)
        return {folded: list(alike) for folded, alike in groupby(names, _fold)}

    def found(path: Path) -> Path:
        """Return the path as the disk spells it, which may differ in letter case or accents."""
        if path.exists() or path == path.parent:
            return path
        alike = entries(folder := found(path.parent)).get(_fold(path.name), [])
        return folder / (alike[0] if len(alike) == 1 else path.name)

    start, paths = table.path.parent if table.path else Path.cwd(), []
    for position, text in enumerate(table.filled_text(column)):
        path = start / text.replace("\\", "/")
        with suppress(OSError, ValueError):
            path = found(path)
        if not os.path.isfile(path):  # noqa: PTH113, since it never raises
            advice = "In a table of features, name this column in ignore_columns."
            raise table.error(position, column, f"there is no file {path}. {advice}")
        paths.append(str(path))
    return np.array(paths, dtype=object)


def _fold(name: str) -> str:
    return composed(name).casefold()
