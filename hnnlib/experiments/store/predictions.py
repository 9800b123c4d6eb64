"""A model's predictions as a CSV file, in which no user's text can pass for a formula."""

import csv
import re
from collections.abc import Sequence
from typing import Any, TextIO

from torch import Tensor

from hnnlib.datasets.request import TableOptions
from hnnlib.datasets.user.table_columns import names_ids
from hnnlib.experiments.store.model_inputs import InputForm, is_npz

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)(\s*[-+=@－＋＝＠]|[\t\r\n])")

Names = list[tuple[str, Sequence[object]]]


def named_samples(form: InputForm, inputs: Any, options: TableOptions) -> tuple[Any, Names]:
    """The inputs, opened, and the columns that tell which sample a prediction is for."""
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
    names = names or [("index", range(len(probabilities)))]
    # Quotes keep a cell whole in a spreadsheet that splits at semicolons too.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([*(_inert(name) for name, _ in names), "class", *(f"p({c})" for c in classes)])
    for row, chances in enumerate(probabilities.numpy()):
        texts = [*(cells[row] for _, cells in names), classes[chances.argmax()]]
        writer.writerow([*map(_inert, texts), *(float(f"{chance:.7g}") for chance in chances)])


def _inert(cell: object) -> object:
    """
    >>> _inert("=1+1"), _inert("-1"), _inert("-1+A1")
    ("'=1+1", '-1', "'-1+A1")
    """
    return cell if isinstance(cell, int) else "'" * bool(_FORMULA.match(str(cell))) + str(cell)
