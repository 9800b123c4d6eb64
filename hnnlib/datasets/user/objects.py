"""The objects that `dataset` takes in place of a name: a DataFrame, arrays or a torch Dataset.

Settings are hashed and stored as text. So such an object becomes a subclass of `str`, whose text is
a hash of the content, and which carries the content as an attribute.
"""

import hashlib
import os
from collections.abc import Mapping
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from torch.utils.data import DataLoader

from hnnlib.datasets.data import Data
from hnnlib.datasets.request import Request
from hnnlib.datasets.user.arrays import to_labels
from hnnlib.datasets.user.cells import name_key
from hnnlib.datasets.user.reading import split_named
from hnnlib.datasets.user.samples import (
    Pair,
    class_names,
    from_samples,
    is_dataset,
    is_pair,
    plain,
    read_dataset,
    stacked,
    with_class_names,
)
from hnnlib.errors import DataError

_FORMS = (
    "dataset takes a name, a path, a DataFrame, a pair (x, y) of arrays or a torch Dataset. "
    "Splits go in a dict, as in {'train': (x, y), 'test': (x_test, y_test)}."
)


class NamedFrame(str):
    """A DataFrame as a setting. The text is a hash of its content, and `frame` holds it."""

    frame: pd.DataFrame

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        digest = hashlib.sha256(repr([list(frame.index.names), list(frame.columns)]).encode())
        index = frame.index.to_frame().items() if any(frame.index.names) else ()
        for _, cells in (*index, *frame.items()):
            hashable = cells.map(repr) if cells.dtype == object else cells
            digest.update(str(cells.dtype).encode())
            digest.update(pd.util.hash_pandas_object(hashable, index=False).to_numpy().tobytes())
        named = cls(f"DataFrame {digest.hexdigest()[:16]}")
        named.frame = frame
        return named


class NamedSamples(str):
    """Arrays or Datasets as a setting. The text is a hash of the samples in `splits`."""

    splits: dict[str, Pair]
    class_names: tuple[str, ...]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        listed = {class_names(part) for part in given.values()} - {()}
        if len(listed) > 1:
            raise DataError(
                "The Datasets list different classes, so their labels are not comparable."
            )
        content = {name: _pair(part) for name, part in given.items()}, next(iter(listed), ())
        text = cls(f"Samples {joblib.hash(content)[:16]}")
        text.splits, text.class_names = content
        return text

    def load(self, request: Request) -> Data:
        data = from_samples(self.splits, "dataset", request)
        # With fewer classes than names, the labels may have been numbered afresh.
        is_whole = len(data.classes) == len(self.class_names)
        return with_class_names(data, self.class_names) if is_whole else data


def as_setting(value: Any) -> str | None:
    """Return a path or an object as the text of a setting, or None for a name or a number."""
    if isinstance(value, str):
        return value if isinstance(value, NamedFrame | NamedSamples) else None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, int | float | None):
        return None
    if isinstance(value, pd.DataFrame):
        return NamedFrame.of(value)
    if is_pair(value) and all(is_pair(part) or _is_whole(part) for part in value):
        value = {"train": value[0], "test": value[1]}
    given = value if isinstance(value, Mapping) else {"train": value}
    splits = {split_named(str(name)) or "": part for name, part in given.items()}
    if "" in splits or "train" not in splits or len(splits) < len(given):
        raise DataError(f"The keys {list(given)} are not train, val and test. {_FORMS}")
    if all(is_pair(part) and isinstance(part[0], pd.DataFrame) for part in splits.values()):
        return NamedFrame.of(_table(splits))
    return NamedSamples.of(splits)


def _is_whole(part: Any) -> bool:
    """Return whether one half of a pair is a whole data set, as in (train_set, test_set).

    A list is not: it is the inputs or the labels of a pair (x, y).
    """
    return is_dataset(part) and not isinstance(part, list)


def _pair(part: Any) -> Pair:
    if is_pair(part) and all(isinstance(p, list | tuple) or getattr(p, "ndim", 0) for p in part):
        inputs, labels = part
    elif is_dataset(part):
        inputs, labels = read_dataset(part)
    else:
        advice = "Pass its `.dataset`." if isinstance(part, DataLoader) else _FORMS
        raise DataError(f"This {type(part).__name__} is not a data set. {advice}")
    if not len(inputs := stacked(inputs)):
        raise DataError("dataset has a split with no samples.")
    return inputs, _labels(labels)


def _labels(given: Any) -> np.ndarray:
    labels = np.asarray(plain(given), None if hasattr(given, "dtype") else object)
    if labels.dtype != object:
        return labels
    if (missing := pd.isna(labels)).any():  # among text, it would become the class "None"
        raise DataError(f"Label {missing.argmax()} is missing. Leave its sample out.")
    return np.asarray(stacked(labels.tolist()))


def _table(splits: dict[str, Any]) -> pd.DataFrame:
    """Join pairs of a DataFrame and its labels into one table, whose columns keep their names."""
    tables = []
    for name, (frame, y) in splits.items():
        labels = to_labels(_labels(y), f"dataset: y_{name}")
        added = {"label": labels} | ({"split": name} if len(splits) > 1 else {})
        if len(labels) != len(frame):
            raise DataError(f"x_{name} has {len(frame)} rows, but there are {len(labels)} labels.")
        if taken := added.keys() & set(frame.columns):
            raise DataError(f"x has a column {min(taken)!r}. Drop it, or pass the DataFrame alone.")
        if set(frame.columns) != set(splits["train"][0].columns):
            raise DataError(f"The columns of x_{name} are not those of x_train.")
        tables.append(frame.assign(**added))
    return pd.concat(tables)


def as_frame(inputs: Any, names: list[str]) -> pd.DataFrame | None:
    """Return a model's inputs as a DataFrame, or None if they are not a table.

    A table is a DataFrame, one of its rows, a list of dicts, or a dict of columns. Of a row or a
    dict, only the columns in `names` are kept.
    """
    if isinstance(inputs, pd.DataFrame):
        return inputs
    if isinstance(inputs, list) and inputs and all(isinstance(row, Mapping) for row in inputs):
        return pd.DataFrame(inputs)
    if not hasattr(inputs, "items") or not any(isinstance(key, str) for key, _ in inputs.items()):
        return None
    keys = set(map(name_key, names))
    given = [(name, cells) for name, cells in inputs.items() if name_key(str(name)) in keys]
    columns = [pd.Series(np.ravel(np.asarray(cells, object)), name=name) for name, cells in given]
    if len(set(map(len, columns))) > 1:
        raise DataError("The table's columns differ in length.")
    if not columns:
        raise DataError(f"The table lacks the column {names[0]!r}, which the model needs.")
    return pd.concat(columns, axis=1).infer_objects()
