"""Score a saved model's predictions against a user's labels, or write them as CSV."""

import csv
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from torch import Tensor
from torch.utils.data import Dataset

from hnnlib.datasets.request import TableOptions
from hnnlib.datasets.user.arrays import read_last_split, to_labels
from hnnlib.datasets.user.image_folders import read_folder
from hnnlib.datasets.user.labelled_table import as_classes, read_labels
from hnnlib.datasets.user.loading import located
from hnnlib.datasets.user.reading import some_of
from hnnlib.datasets.user.samples import class_names, read_dataset
from hnnlib.datasets.user.table_columns import names_ids
from hnnlib.errors import DataError
from hnnlib.experiments.store.model_inputs import InputForm, is_npz, warn_caller

#: Text that a spreadsheet would run as a formula. A plain signed number is not such text.
_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)(\s*[-+=@－＋＝＠]|[\t\r\n])")

Names = list[tuple[str, Sequence[object]]]


def own_labels(form: InputForm, inputs: Any, options: TableOptions) -> tuple[Any, Any]:
    """Return the samples in `inputs`, and the labels that came with them.

    If the data has several splits, the last of train, val and test is used.
    """
    label_column = options.label_column or "label"
    if (table := form.table_in(inputs, options, [label_column])) is not None:
        advice = "Pass the labels, or their column's name, as score's second argument."
        return table, read_labels(table, table.require(label_column, advice))
    if isinstance(inputs, str | os.PathLike) and (
        is_npz(inputs) or Path(inputs).expanduser().is_dir()
    ):
        with located(Path(inputs)) as path:
            if is_npz(path):
                return path, read_last_split(path, "y")
            splits = read_folder(path).splits
            last = next(splits[name] for name in ("test", "val", "train") if name in splits)
            return last.inputs.tolist(), last.labels
    if isinstance(inputs, Dataset):
        samples, labels = read_dataset(inputs)
        names = {str(label): name for label, name in enumerate(class_names(inputs))}
        return samples, [names.get(str(label), label) for label in labels]
    raise DataError("These inputs hold no labels. Pass them as score's second argument.")


def accuracy(predicted: Sequence[str], labels: Any, classes: Sequence[str]) -> float:
    """Return the fraction of correct predictions. Labels may be text, numbers or one-hot rows.

    >>> accuracy(["1", "2", "2", "2"], [1.0, 2, "2", 1], ["1", "2"])
    0.75
    """
    given = np.atleast_1d(labels.numpy(force=True) if isinstance(labels, Tensor) else labels)
    if given.ndim > 1 and given.shape[1] > 1:
        given = np.array(to_labels(given, "labels"))
    given = given.ravel().astype(str if given.dtype.kind == "S" else given.dtype)
    if len(given) != len(predicted):
        raise DataError(f"There are {len(predicted)} samples, but {len(given)} labels.")
    if (missing := pd.isna(given)).any():
        raise DataError(f"Label {missing.argmax()} is missing. Leave its sample out.")
    truth = as_classes(given, classes)
    if unknown := sorted(set(truth) - set(classes)):
        problem = f"The model has no such class as {some_of(unknown)}, only {some_of(classes, 10)}."
        if set(truth).isdisjoint(classes):
            raise DataError(problem)
        warn_caller(f"{problem} Those samples count as mistakes.")
    return sum(map(str.__eq__, predicted, truth)) / len(truth)


def named_samples(form: InputForm, inputs: Any, options: TableOptions) -> tuple[Any, Names]:
    """Return the opened inputs, and the columns that identify each sample in the CSV file."""
    if len(form.shape) == 3 and not is_npz(inputs):
        pictures = form.samples(inputs, options)
        return (inputs, []) if isinstance(pictures, Tensor) else (pictures, [("file", pictures)])
    if (table := form.table_in(inputs, options)) is None:
        return inputs, []
    ids = [(name, table.text(column)) for column, name in table.names.items() if names_ids(name)]
    rows: Names = [("row", table.cells.index.get_level_values(1).tolist())]
    return table, rows + [(name or "row name", cells) for name, cells in ids if any(cells)]


def write_predictions(
    file: TextIO, names: Names, probabilities: Tensor, classes: Sequence[str]
) -> None:
    """Write a CSV row for each sample, with its names, its class and every class's probability."""
    names = names or [("index", range(len(probabilities)))]
    # Quotes keep a cell whole in a spreadsheet that splits at semicolons too.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([*(_inert(name) for name, _ in names), "class", *(f"p({c})" for c in classes)])
    for row, chances in enumerate(probabilities.numpy()):
        texts = [*(cells[row] for _, cells in names), classes[chances.argmax()]]
        writer.writerow([*map(_inert, texts), *(float(f"{chance:.7g}") for chance in chances)])


def _inert(cell: object) -> object:
    """Return the cell, with an apostrophe in front if a spreadsheet would take it for a formula.

    >>> _inert("=1+1"), _inert("-1"), _inert("-1+A1")
    ("'=1+1", '-1', "'-1+A1")
    """
    return cell if isinstance(cell, int) else "'" * bool(_FORMULA.match(str(cell))) + str(cell)
