"""Labelled samples from a table of features or of image paths, or from a table for each split."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from hnnlib.datasets.table_form import Column, TableForm
from hnnlib.datasets.user import table_columns
from hnnlib.datasets.user.cells import GAP, name_key, value_key
from hnnlib.datasets.user.reading import Reading, Samples, quoted, some_of, split_named
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_images import image_column, read_paths
from hnnlib.datasets.user.table_labels import read_labels
from hnnlib.datasets.user.table_numbers import Numerals, decimal_mark
from hnnlib.errors import DataError

#: One table, or a file for each split, with the training file first.
Tables = Path | pd.DataFrame | dict[str, Path]


class LabelledTable:
    def __init__(
        self,
        source: Tables,
        label_column: str | None = None,
        columns: Sequence[str] = (),
        ignore_columns: Sequence[str] = (),
        encoding: str | None = None,
        **_: object,
    ) -> None:
        name, self.encoding = label_column or "label", encoding
        files = dict(source) if isinstance(source, dict) else {"train": source}
        self.table = table = Table(files.pop("train"), [name], encoding)
        table.refuse_totals()
        self.label = table.require(name, "Name the column of classes with label_column.")
        self.chosen = {table.require(name, "It is named in columns.") for name in columns}
        ignored = {table.require(name, "It is named in ignore_columns.") for name in ignore_columns}
        #: What became of the columns that are no features.
        self.fates = dict.fromkeys(ignored, "left out: named in ignore_columns")
        self.fates[self.label] = "label"
        self.split = None if files else table.find("split")
        if self.split in self.fates or self.split in self.chosen:
            self.split = None
        elif self.split is not None:
            self.fates[self.split] = "split"
        if columns:
            others = set(range(len(table.names))) - self.chosen
            self.fates = dict.fromkeys(others, "left out: not named in columns") | self.fates
        self.image = image_column(table, self.label, self.fates)
        self.rows = {"train": np.arange(len(table.cells))}
        for split, path in files.items():
            self._add(split, Table(path, [name, *filter(None, table.names)], encoding))

    def read(self) -> Reading:
        table = self.table
        labels = read_labels(table, self.label)
        if self.split is not None:
            self.rows = _split_rows(table, self.split)
        if self.image is None:
            form, inputs = self._features(len(set(labels)))
        else:
            form, inputs = None, read_paths(table, self.image)
            self.fates[self.image] = "image paths"
            if unused := self._undecided():
                self.fates |= dict.fromkeys(unused, "left out: the table lists images")
                names = [table.names[column] or f"column {column + 1}" for column in unused]
                table.notes.append(f"Columns that were not used: {some_of(names)}.")
        splits = {
            name: Samples(inputs[rows], [labels[row] for row in rows])
            for name, rows in self.rows.items()
        }
        fates = {
            name or f"column {column + 1}": self.fates.get(column, "")
            for column, name in enumerate(table.names)
            if name or column in self.fates
        }
        feature_names = tuple(column.name for column in form.columns) if form else None
        return Reading(splits, table.notes, feature_names, fates, form, table.revised)

    def _undecided(self) -> list[int]:
        """An empty column with no name is no column."""
        table = self.table
        columns = (column for column in range(len(table.names)) if column not in self.fates)
        return [column for column in columns if table.names[column] or any(table.text(column))]

    def _add(self, split: str, other: Table) -> None:
        label, start = other.find(self.table.names[self.label]), len(self.table.cells)
        if label is None or all(map(GAP.fullmatch, other.text(label))):
            self.table.notes.append(f"{Path(other.name).name} has no labels, so it was left out.")
            return
        other.refuse_totals()
        needed = self._undecided() if self.image is None else [self.image]
        self.table.extend(other, [column for column in needed if not self._names_rows(column)])
        self.rows[split] = np.arange(start, len(self.table.cells))

    def _names_rows(self, column: int) -> bool:
        key = name_key(self.table.names[column])
        return column not in self.chosen and bool(table_columns.ROW_NAMES.fullmatch(key))

    def _features(self, classes: int) -> tuple[TableForm, np.ndarray]:
        table, train = self.table, self.rows.get("train", slice(None))
        reasons = {column: "row names" for column in self._undecided() if self._names_rows(column)}
        # This refuses a name that occurs twice.
        places = [table.require(table.names[c], "") for c in self._undecided() if c not in reasons]
        every = (Numerals(table, place) for place in places)
        numerals = {each.column: each for each in every if table_columns.holds_numbers(each)}
        mark = decimal_mark(table, list(numerals.values()))
        has_commas = any("," in each.lines for each in numerals.values())
        kept: dict[Column, np.ndarray] = {}
        for place in places:
            name = table.names[place]
            if (numbers := numerals.pop(place, None)) is not None:
                column = Column(name, unit="".join(numbers.units), mark=numbers.own_mark())
                cells = numbers.values(mark)
                reason = table_columns.unfit_numbers(name, [cells[train], cells], classes)
            else:
                column, cells = table_columns.categories(table, place)
                reason = table_columns.unfit_text(column, cells[train], classes)
            if reason is None or place in self.chosen:
                kept[column] = cells
            else:
                reasons[place] = reason
                table.revised |= numbers is not None
        notes = self._leave_out(reasons)
        if not kept:
            raise DataError(
                f"{table.place(None)}: there is no column of features, and none of image paths "
                f"that end in a suffix such as .jpg. {' '.join(notes)}".strip()
            )
        table.notes += notes
        form = TableForm(tuple(kept), mark if has_commas else None, self.encoding)
        return form, np.column_stack(list(kept.values()))

    def _leave_out(self, reasons: dict[int, str]) -> list[str]:
        names: dict[str, list[str]] = {}
        for column, reason in reasons.items():
            self.fates[column] = f"left out: {reason}"
            names.setdefault(reason, []).append(self.table.names[column] or f"column {column + 1}")
        advice = "A column that is named in columns is always used."
        return [f"Left out, as {why}: {some_of(some)}. {advice}" for why, some in names.items()]


def split_files(files: Sequence[Path]) -> dict[str, Path]:
    """The file of each split, in their usual order, if one of the names means "train"."""
    stems = {path: path.name.lower().partition(".")[0] for path in files}
    found: dict[str, Path] = {}
    for split in ("train", "val", "test"):
        named = [path for path in files if split_named(stems[path]) == split] or [
            path
            for path in files
            if split in map(split_named, re.findall("[a-z]+", path.name.lower()))
        ]
        if len(named) > 1:
            raise DataError(f"Both {named[0]} and {named[1]} name the {split} split. Move one.")
        found |= dict.fromkeys([split], named[0]) if named else {}
    return found if "train" in found else {}


def _split_rows(table: Table, column: int) -> dict[str, np.ndarray]:
    texts = table.filled_text(column)
    splits = {text: split_named(value_key(text)) for text in dict.fromkeys(texts)}
    advice = "If this column is no split, name it in columns or ignore_columns."
    for text, split in splits.items():
        if split is None:
            raise table.error(
                texts.index(text), column, f"{quoted(text)} is not train, val or test. {advice}"
            )
    named = np.array([splits[text] for text in texts])
    return {str(split): np.flatnonzero(named == split) for split in splits.values()}
