"""Reading labelled samples from a table, or from a table for each split."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from hnnlib.datasets.data import TableForm
from hnnlib.datasets.request import TableOptions
from hnnlib.datasets.user.cells import GAP, NUMERAL, clean, likely_mark, name_key, value_key
from hnnlib.datasets.user.copies import originals
from hnnlib.datasets.user.reading import Reading, Samples, quoted, some_of, split_named
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_columns import (
    FEW,
    RECODED,
    ROW_NAMES,
    image_column,
    numbers_sorted_rows,
    one_hot_labels,
    read_paths,
    why_unfit,
)
from hnnlib.datasets.user.table_features import read_columns
from hnnlib.errors import DataError

#: The most values that a category may have. Each becomes a feature, so without a limit the matrix
#: of features could grow as the square of the number of rows.
MAX_CATEGORIES = 1000
#: The table of each split, with "train" first. A table that is not split yet is under "train".
Tables = Mapping[str, Path | pd.DataFrame]

_TOO_MANY = f"it has over {MAX_CATEGORIES} categories, the limit. Name it in ignore_columns."
_SORTED = (
    "it gives the label away, and may number the rows of a sorted table. Name it in ignore_columns "
    "or, if it is a measurement, in columns with the other features."
)
_NO_DATA = "{0!r} may mark no data. Pass gap_marks=[{0!r}], or name the features in columns."
_NO_CLASSES = "most labels occur only once. Labels must name classes, not measurements or IDs."

#: These mark a missing label among numbers, but can name a class among words.
_WORDS = re.compile("(?i:none|unknown|missing|nat)|Nan?")


class LabelledTable:
    """Sorts a table's columns into label, split, features or image paths, and those left out."""

    def __init__(self, tables: Tables, options: TableOptions) -> None:
        name, others = options.label_column or "label", dict(tables)
        self.table = table = Table(others.pop("train"), [name], options)
        self.label = table.require(name, "Name the column of classes with label_column.")
        table.refuse_false_header(self.label)
        table.refuse_totals()
        self.chosen, ignored = self._named_in("columns"), self._named_in("ignore_columns")
        #: What became of each column that is not a feature, in a few words.
        self.fates = dict.fromkeys(ignored, "left out: named in ignore_columns")
        self.fates[self.label] = "label"
        self.rows = {"train": np.arange(len(table.cells))}
        split = None if others else table.find("split")
        if split is not None and split not in {*self.fates, *self.chosen}:
            self.fates[split], self.rows = "split", _split_rows(table, split)
        for column in set(self._undecided()) - self.chosen if self.chosen else ():
            self.fates[column] = "left out: not named in columns"
        self.image = image_column(table, {*self.fates, *self._named_in("categories")})
        for column in set(self._undecided()) - {self.image}:
            if self.image is not None:
                self.fates[column] = "left out: the table lists images"
            elif ROW_NAMES.fullmatch(name_key(table.names[column])) and not self.chosen:
                self.fates[column] = "left out: row names"
        for split_name, source in others.items():
            self._add(split_name, Table(source, list(filter(None, table.names.values())), options))

    def read(self) -> Reading:
        """Return each split's inputs and labels, with a note on each kind of column left out."""
        table, labels = self.table, np.array(read_labels(self.table, self.label), object)
        if 2 * (pd.Series(labels).value_counts() == 1).sum() > len(labels) >= FEW:
            raise table.error(None, self.label, _NO_CLASSES)
        if self.image is None:
            plain = {c for c in self._undecided() if name_key(table.names[c]) != "index"}
            form, inputs = self._features(labels)
            # Release 0.1 had other rules for categories, for units and for what is left out. A
            # table that they affect is marked as revised, so that its runs get new ids.
            was_text = (c.values or len(c.unit) > 4 or "/" in c.unit for c in form.columns)
            revised = plain != set(self._undecided()) or any(was_text)
        else:
            form, inputs, revised = None, read_paths(table, self.image), False
            self.fates[self.image] = "image paths"
        revised |= set(labels) != set(table.text(self.label))
        fates = {n or f"column {c + 1}": self.fates.get(c, "") for c, n in table.names.items()}
        for fate in dict.fromkeys(fates.values()):
            if fate.startswith("left out") and "named in" not in fate:
                names = some_of([name for name in fates if fates[name] == fate], 20)
                advice = " To use one, name the features in columns." if form else ""
                table.notes.append(f"Left out, as {fate.partition(': ')[2]}: {names}.{advice}")
        if not inputs.size:
            problem = "there is no column of features, and none of paths such as 1.jpg."
            raise DataError(" ".join([f"{table.place(None)}: {problem}", *table.notes]))
        splits = {name: Samples(inputs[r], labels[r].tolist()) for name, r in self.rows.items()}
        return Reading(splits, table.notes, fates, form, revised)

    def _named_in(self, setting: str) -> set[int]:
        names = getattr(self.table.options, setting)
        return {self.table.require(name, f"It is named in {setting}.") for name in names}

    def _undecided(self) -> list[int]:
        return [column for column in self.table.names if column not in self.fates]

    def _add(self, split: str, other: Table) -> None:
        """Append another split's table, unless it has no labels."""
        label, start = other.find(self.table.names[self.label]), len(self.table.cells)
        if label is None or all(map(GAP.fullmatch, other.text(label))):
            self.table.notes.append(f"{Path(other.name).name} has no labels, so it was left out.")
            return
        other.refuse_totals()
        self.table.extend(other, [c for c in self._undecided() if self.table.names[c] != "index"])
        self.rows[split] = np.arange(start, len(self.table.cells))

    def _features(self, labels: np.ndarray) -> tuple[TableForm, np.ndarray]:
        """Return the draft form and the matrix of the columns that are fit to learn from."""
        # This refuses a name that occurs twice.
        places = [self.table.require(self.table.names[column], "") for column in self._undecided()]
        draft, rows = read_columns(self.table, dict.fromkeys(places))
        # Copies of a row would make its ID look like a category.
        train = self.rows["train"][np.unique(originals(rows[self.rows["train"]], draft.columns))]
        codes, named = pd.factorize(labels)[0], self.chosen | self._named_in("categories")
        spelt_out = {places[n] for n in one_hot_labels(rows[train], codes[train])} - named
        for place, column, cells in zip(places, draft.columns, rows.T, strict=True):
            reason = None if place in named else why_unfit(column, cells[train], codes[train])
            if not (reason or place in named or column.values) and len(self.rows) > 1:
                # Row numbers may start again in each split, or run through all of them.
                reason = why_unfit(column, cells, codes)
            if reason or place in spelt_out:
                self.fates[place] = f"left out: {reason or RECODED}"
            elif len(column.values or ()) > MAX_CATEGORIES:
                raise self.table.error(None, place, _TOO_MANY)
            elif place not in named and numbers_sorted_rows(column, cells[train], codes[train]):
                raise self.table.error(None, place, _SORTED)
            elif place not in named and (row := likely_mark(cells)) is not None:
                raise self.table.error(row, place, _NO_DATA.format(self.table.text(place)[row]))
        kept = [number for number, place in enumerate(places) if place not in self.fates]
        return replace(draft, columns=tuple(draft.columns[n] for n in kept)), rows[:, kept]


def _split_rows(table: Table, column: int) -> dict[str, np.ndarray]:
    """Return the rows of each split, as a column of "train", "val" and "test" gives them."""
    texts = table.filled_text(column)
    splits = {text: split_named(value_key(text)) for text in dict.fromkeys(texts)}
    advice = "If this column is no split, name it in columns or ignore_columns."
    for text, split in splits.items():
        if split is None:
            problem = f"{quoted(text)} is not train, val or test. {advice}"
            raise table.error(texts.index(text), column, problem)
    if "train" not in splits.values():
        raise table.error(None, column, f"there is no train split. {advice}")
    named = np.array([splits[text] for text in texts])
    return {str(split): np.flatnonzero(named == split) for split in splits.values()}


def read_labels(table: Table, column: int) -> list[str]:
    """Return each row's class name.

    A missing label or a second spelling would become a class of its own, so both raise DataError.
    If the column is named in `categories`, every spelling is taken as a class.
    """
    labels = [" ".join(text.split()) for text in table.filled_text(column)]
    if column in map(table.find, table.options.categories):
        return labels
    counts = Counter(labels)
    marks = set(filter(GAP.fullmatch, counts))
    numeric = len(marks) < len(counts) and all(map(NUMERAL.fullmatch, counts.keys() - marks))
    if not numeric and (words := set(filter(_WORDS.fullmatch, marks))):
        table.notes.append(f"The label {some_of(sorted(words))} was taken as a class.")
        marks -= words
    marks |= counts.keys() & set(table.options.gap_marks)
    if not all(re.search(r"\w", name) for name in counts.keys() - marks):  # "-" beside "+"
        marks = {name for name in marks if re.search(r"\w", name)}
    spellings: dict[str, list[str]] = {}
    for name, count in counts.most_common():
        alike = spellings.setdefault(key := value_key(name), [])
        alike.append(name)
        # 1.50 is surely 1.5, but 1.10 may be the version after 1.9.
        is_round = NUMERAL.fullmatch(name) and re.fullmatch(r"-?\d+(\.[27]?5)?", key)
        if name in marks:
            problem = f"marks a missing label, in {count} rows. Fill them in or delete them"
        elif name != alike[0] and not is_round:
            problem = f"may or may not be the class {quoted(alike[0])}. Spell each class one way"
        else:
            continue
        advice = f"If each spelling is a class, pass categories=[{table.names[column]!r}]."
        raise table.error(labels.index(name), column, f"{quoted(name)} {problem}. {advice}")
    whole = numeric and not any("." in key for key in spellings)
    classes: dict[str, str] = {}
    for key, alike in spellings.items():
        # "3.0" is "3" if every label is a whole number, but "007" is a name.
        keeps = not whole or (len(alike) == 1 and re.fullmatch("[0-9]+", alike[0]))
        classes |= dict.fromkeys(alike, min(sorted(alike), key=len) if keeps else key)
        if len(alike) > 1:
            table.notes.append(f"The labels {' and '.join(map(quoted, alike))} are one class.")
    return [classes[label] for label in labels]


def as_classes(labels: Iterable[object], classes: Sequence[str]) -> list[str]:
    """Return each label as `classes` spell it. One that matches no class is returned as text.

    >>> as_classes([1, "2.50", " Cat", "dog"], ["1", "2.5", "cat"])
    ['1', '2.5', 'cat', 'dog']
    """
    known = {value_key(name): name for name in classes} | {name: name for name in classes}
    texts = (clean(str(label)) for label in labels)
    return [known.get(text) or known.get(value_key(text), " ".join(text.split())) for text in texts]
