"""Labelled samples from a table of features or of image paths."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hnnlib.datasets.user.reading import Reading, Samples, quoted, some_of, split_named
from hnnlib.datasets.user.table import Table, name_key
from hnnlib.datasets.user.table_images import image_column, read_paths
from hnnlib.datasets.user.table_labels import read_labels
from hnnlib.datasets.user.table_numbers import read_numbers
from hnnlib.errors import DataError

#: As features, these would give the label away in a table that is sorted by class.
_ROW_NAMES = re.compile(r"id|index|unnamed: 0(\.\d+)?")


class LabelledTable:
    def __init__(
        self, path: Path, label_column: str | None = None, encoding: str | None = None
    ) -> None:
        name = label_column or "label"
        self.table = Table(path, [name], encoding)
        self.label = self.table.require(name, "Name the column of classes with label_column.")
        self.image = image_column(self.table, self.label)

    def read(self, columns: Sequence[str] = (), ignore_columns: Sequence[str] = ()) -> Reading:
        table = self.table
        table.refuse_totals()
        labels = read_labels(table, self.label)
        split = table.find("split")
        split = None if split == self.label else split
        others = [c for c in range(len(table.names)) if c not in (self.label, self.image, split)]
        chosen = [table.require(name, "It is in columns.") for name in columns] or others
        ignored = [table.require(name, "It is in ignore_columns.") for name in ignore_columns]
        others = [c for c in others if c in chosen and c not in ignored]
        if self.image is None:
            features = _feature_columns(table, others)
            inputs, names = read_numbers(table, features), tuple(table.names[c] for c in features)
        else:
            features, inputs, names = [], read_paths(table, self.image), None
        unused = sorted(set(others) - set(features))
        if unused := [column for column in unused if table.names[column] or column == 0]:
            unused_names = [table.names[column] or "column 1" for column in unused]
            table.notes.append(f"Columns that were not used: {some_of(unused_names)}.")
        roles = dict.fromkeys(features, "number") | {self.label: "label"}
        roles |= {
            c: role for c, role in [(split, "split"), (self.image, "image paths")] if c is not None
        }
        fates = {name: roles.get(c, "left out") for c, name in enumerate(table.names)}
        if split is None:
            return Reading({"train": Samples(inputs, labels)}, table.notes, names, fates)
        splits = {
            name: Samples(inputs[indices], [labels[index] for index in indices])
            for name, indices in _split_indices(table, split).items()
        }
        return Reading(splits, table.notes, names, fates)


def read_features(path: Path, feature_names: Sequence[str]) -> np.ndarray:
    """The named columns, in the order given."""
    table = Table(path, feature_names)
    columns = [table.require(name, "The model was trained with it.") for name in feature_names]
    if len(set(columns)) < len(columns):
        twice = next(column for column in columns if columns.count(column) > 1)
        raise table.error(table.header_row, twice, "the name fits two of the model's features.")
    table.refuse_totals()
    return read_numbers(table, columns)


def _feature_columns(table: Table, candidates: list[int]) -> list[int]:
    names = [table.names[column] for column in candidates]
    columns = [
        table.require(name, "")  # refuses a name that occurs twice
        for name in names
        if name and not _ROW_NAMES.fullmatch(name_key(name))
    ]
    if not columns:
        raise DataError(
            f"{table.path}, row {table.header_row}: there is no column of features, and none of "
            f"image paths that end in a suffix such as .jpg."
        )
    return columns


def _split_indices(table: Table, column: int) -> dict[str, list[int]]:
    indices: dict[str, list[int]] = {}
    for index, (row, text) in enumerate(table.texts(column).items()):
        split = split_named(text)
        if split is None:
            raise table.error(row, column, f"{quoted(text)} is not train, val or test.")
        indices.setdefault(split, []).append(index)
    return indices
