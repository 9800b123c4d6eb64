"""Fitting a table's form to its training rows, and turning any rows into features by it.

Until then a row holds its numbers, with NaN for gaps, and the place of each category among the
`values` of a draft form, which lists all that the table has.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.table_form import Column, TableForm
from hnnlib.datasets.user.reading import some_of
from hnnlib.datasets.user.table import TOTALS, Table
from hnnlib.datasets.user.table_columns import categories, gives_away
from hnnlib.datasets.user.table_numbers import Numerals, decimal_mark

#: Each is a feature, so with no limit the features could grow as the square of the rows.
MAX_CATEGORIES = 100


def encoded(data: Data, draft: TableForm) -> Data:
    """With features in place of rows, and the form that was fitted to the training rows."""
    from sklearn.impute import SimpleImputer  # it is slow to import

    rows, labels = np.asarray(data.train.inputs), data.train.labels.numpy()
    fills = SimpleImputer(strategy="median", keep_empty_features=True).fit(rows).statistics_
    splits = filter(None, (data.train, data.val, data.test))
    gaps = np.sum([np.isnan(np.asarray(split.inputs)).sum(0) for split in splits], axis=0)
    columns, fates, leaks = [], dict(data.columns), []
    for column, cells, fill, count in zip(draft.columns, rows.T, fills, gaps, strict=True):
        if column.values is None:
            column = replace(column, fill=float(fill))
            fate = "number" + f" in {column.unit}" * bool(column.unit)
            fate += f", with {count} gap{'s' * int(count > 1)} set to {fill:g}" * bool(count)
        else:
            codes, counts = np.unique(cells.astype(int), return_counts=True)
            kept = np.sort(codes[np.argsort(-counts, stable=True)[:MAX_CATEGORIES]])
            column = replace(column, values=tuple(column.values[code] for code in kept))
            fate = f"category of {len(codes)} value{'s' * (len(codes) > 1)}"
            fate += f", of which the {len(kept)} commonest are used" * (len(kept) < len(codes))
        if gives_away(cells, labels):
            leaks.append(column.name)
            fate += "; it gives the label away"
        columns.append(column)
        fates[column.name] = fate
    notes = list(data.notes)
    if names := [column.name for column in columns if column.values]:
        notes.append(f"Categories, with a feature for each value: {some_of(names)}.")
    if names := [column.name for column, count in zip(columns, gaps, strict=True) if count]:
        notes.append(f"Gaps were imputed with the training rows' median in {some_of(names)}.")
    if leaks:
        notes.append(
            f"A column that alone gives the label away was kept: {some_of(leaks)}. If it is not "
            f"known before the label is, name it in ignore_columns."
        )
        warnings.warn(notes[-1], stacklevel=2)

    def convert(split: Split) -> Split:
        features = _features(columns, draft.columns, np.asarray(split.inputs).T)
        return Split(torch.from_numpy(features), split.labels)

    form = replace(draft, columns=tuple(columns))
    described = {"feature_names": form.feature_names, "notes": tuple(notes), "columns": fates}
    return replace(data.converted(convert), table=form, **described)  # type: ignore[arg-type]


def features_of(table: Table, form: TableForm) -> np.ndarray:
    """The float64 features of a new table, whose other columns may hold anything."""
    advice = "The table lacks the column {!r}, which the model needs."
    places = [table.require(column.name, advice.format(column.name)) for column in form.columns]
    if len(set(places)) < len(places):
        twice = next(place for place in places if places.count(place) > 1)
        raise table.error(None, twice, "the name fits two of the model's features.")
    known = {value for column in form.columns for value in column.values or ()}
    table.refuse_totals([word for word in TOTALS if word not in known])
    pairs = list(zip(form.columns, places, strict=True))
    numerals = {place: Numerals(table, place) for column, place in pairs if column.values is None}
    mark = decimal_mark(table, list(numerals.values()), form.mark)
    drafts, cells, blank = [], [], np.ones(len(table.cells), bool)
    for column, place in pairs:
        if column.values is None:
            own = column.mark if numerals[place].units else None
            draft, values = column, numerals[place].values(own or mark, column.unit)
            if "%" in numerals[place].units and column.unit != "%":
                problem = "is a percentage, but training saw plain numbers. Write it as they were."
                raise numerals[place].error(numerals[place].units["%"], problem)
            blank &= np.isnan(values)
            if column.fill is None and np.isnan(values).any():
                problem = "the cell is empty or NaN, and this model cannot fill a gap."
                raise table.error(int(np.isnan(values).argmax()), place, problem)
        else:
            draft, values = categories(table, place)
            blank &= (values == 0) & ("" in (draft.values or ()))
            unseen = sorted(set(draft.values or ()) - {"", *column.values})
            if unseen and len(column.values) < MAX_CATEGORIES:
                message = f"Training saw no such {column.name!r} as {some_of(unseen)}."
                warnings.warn(f"{message} It counts as none of the known values.", stacklevel=2)
        drafts.append(draft)
        cells.append(values)
    if blank.any():
        message = f"{table.place(int(blank.argmax()))} has no value that the model uses."
        warnings.warn(f"{message} Such rows, {blank.sum()} in all, get a mere guess.", stacklevel=2)
    return _features(form.columns, drafts, cells)


def _features(
    columns: Sequence[Column], drafts: Sequence[Column], cells: Sequence[np.ndarray] | np.ndarray
) -> np.ndarray:
    parts = []
    for column, draft, values in zip(columns, drafts, cells, strict=True):
        if column.values is None:
            parts.append(np.where(np.isnan(values), column.fill or 0.0, values))
        else:
            from sklearn.preprocessing import OneHotEncoder

            known = {"categories": [list(column.values)], "handle_unknown": "ignore"}
            texts = np.array(draft.values, object)[values.astype(int), None]
            parts.append(OneHotEncoder(**known, dtype=bool).fit_transform(texts).toarray())
    return np.column_stack(parts).astype(float, copy=False)
