"""Turning a table's cells into features, by the same steps in training and in prediction.

There are two steps. `read_columns` gives a matrix with one entry for each cell: a number, NaN for a
gap, or the index of a category's value. With it comes a *draft*, a `TableForm` that lists every
value in this table. Then `encoded`, in training, or `features_of`, in prediction, fills the gaps
and makes the categories one-hot.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from hnnlib.datasets.data import Column, Data, Split, TableForm
from hnnlib.datasets.user.reading import some_of
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_columns import category_values, holds_numbers
from hnnlib.datasets.user.table_files import READ_AS_WESTERN, check_size
from hnnlib.datasets.user.table_numbers import Numerals, decimal_mark


def read_columns(
    table: Table, trained: Mapping[int, Column | None], usual_mark: str | None = None
) -> tuple[TableForm, np.ndarray]:
    """Return the draft and the matrix of the columns that are keys of `trained`.

    `trained` says how a model read each column in training, or holds None if there is no model yet.
    `usual_mark` is the decimal mark to assume if no cell shows it.
    """
    texts = set(map(table.find, table.options.categories))
    texts |= {c for c, dtype in enumerate(table.cells.dtypes) if dtype == "category"}
    texts = {c for c, known in trained.items() if (known.values if known else c in texts)}
    every = (Numerals(table, place, trained[place]) for place in trained if place not in texts)
    numerals = {each.column: each for each in every if trained[each.column] or holds_numbers(each)}
    mark = decimal_mark(table, list(numerals.values()), usual_mark)
    if mark == ",":
        table.notes.append("Numbers were read with a decimal comma.")
    has_commas = any(not n.is_plain and n.find(".*,.*") is not None for n in numerals.values())
    columns, rows = [], np.empty((len(table.cells), len(trained)), order="F")
    for number, (place, known) in enumerate(trained.items()):
        if numbers := numerals.pop(place, None):
            rows[:, number] = numbers.values(mark)
            columns.append(Column(table.names[place], unit=numbers.unit, mark=numbers.own_mark))
        else:
            cells = np.array(category_values(table, place, known.values if known else None), object)
            rows[:, number], values = pd.factorize(cells, sort=True)
            columns.append(Column(table.names[place], tuple(values)))
    names = tuple(table.names.values())
    return TableForm(tuple(columns), mark if has_commas else None, names, table.options), rows


def encoded(data: Data, draft: TableForm) -> Data:
    """Return the data with features in place of its matrices.

    The medians that fill gaps, and the values of categories, come from the training rows alone.
    """
    rows = [np.asarray(split.inputs) for split in (data.train, data.val, data.test) if split]
    gaps = np.sum([np.isnan(part).sum(0) for part in rows], axis=0)
    columns, fates = [], dict(data.columns)
    for column, cells, count in zip(draft.columns, rows[0].T, gaps, strict=True):
        if column.values is None:
            fill = 0.0 if np.isnan(cells).all() else float(np.nanmedian(cells))
            columns.append(replace(column, fill=fill))
            fate = "number" + f" in {column.unit}" * bool(column.unit)
            fate += f", with {count} gap{'s' * int(count > 1)} set to {fill:g}" * bool(count)
        else:
            values = tuple(column.values[int(place)] for place in np.unique(cells))
            columns.append(replace(column, values=values))
            fate = f"category of {len(values)} value{'s' * (len(values) > 1)}"
        fates[column.name] = fate
    form, notes = replace(draft, columns=tuple(columns)), (*data.notes, *_on_gaps(columns, gaps))
    if texts := [column.name for column in columns if column.values]:
        notes += (f"These categories have a feature for each value: {some_of(texts)}.",)

    def convert(split: Split) -> Split:
        features = _features(form, draft, np.asarray(split.inputs))
        return Split(torch.from_numpy(features), split.labels)

    data = replace(data, table=form, feature_names=form.feature_names, notes=notes, columns=fates)
    return data.converted(convert)


def features_of(table: Table, form: TableForm) -> np.ndarray:
    """Return the float64 features of a new table, and add what was changed to its notes."""
    advice = "The table lacks the column {!r}, which the model needs."
    places = [table.require(column.name, advice.format(column.name)) for column in form.columns]
    if len(set(places)) < len(places):
        twice = next(place for place in places if places.count(place) > 1)
        raise table.error(None, twice, "this name matches two of the model's features.")
    if (table.header_row or 0) > 1:
        table.refuse_false_header(places[0])
    table.refuse_totals({value for column in form.columns for value in column.values or ()})
    draft, rows = read_columns(table, dict(zip(places, form.columns, strict=True)), form.mark)
    gaps = np.isnan(rows)
    for place, column, read, empty in zip(places, form.columns, draft.columns, gaps.T, strict=True):
        if column.fill is None and empty.any():
            raise table.error(
                int(empty.argmax()), place, "the cell is a gap, which this model cannot fill."
            )
        if unseen := sorted(set(read.values or ()) - set(column.values or ())):
            problem = f"In training, {column.name!r} never had the value {some_of(unseen)}."
            if READ_AS_WESTERN in table.notes and not "".join(unseen).isascii():
                raise table.error(None, place, f"{problem} Try a setting like encoding='cp1250'.")
            table.notes.append(f"{problem} It counts as none of the known values.")
    table.notes += _on_gaps(form.columns, gaps.sum(0))
    if (blank := np.all(list(map(Column.gaps, draft.columns, rows.T)), axis=0)).any():
        first = f"{table.place(int(blank.argmax()))} has no value that the model uses"
        table.notes.append(f"{first}. The prediction is a guess in {blank.sum()} such row(s).")
    return _features(form, draft, rows)


def _on_gaps(columns: Sequence[Column], gaps: np.ndarray) -> list[str]:
    names = [column.name for column, count in zip(columns, gaps, strict=True) if count]
    return [f"Gaps were imputed with the training rows' median in {some_of(names)}."] * bool(names)


def _features(form: TableForm, draft: TableForm, rows: np.ndarray) -> np.ndarray:
    check_size("With a column for each category, the table", len(rows), len(form.feature_names))
    parts = []
    for column, read, cells in zip(form.columns, draft.columns, rows.T, strict=True):
        if column.values is None:
            parts.append(np.where(np.isnan(cells), column.fill or 0.0, cells))
        else:
            places = {value: place for place, value in enumerate(read.values or ())}
            parts.append(cells[:, None] == [places.get(value, -1) for value in column.values])
    return np.column_stack(parts).astype(float, copy=False)
