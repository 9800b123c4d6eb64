"""DataFrames, where a setting or a model would otherwise take a path."""

import hashlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from hnnlib.datasets.user.cells import name_key
from hnnlib.errors import DataError


class NamedFrame(str):
    """A DataFrame as a setting: text that names its content, with the frame attached."""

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


def as_frame(inputs: Any, names: list[str]) -> pd.DataFrame | None:
    """A DataFrame, one of its rows, a list of dicts, or the `names` of a dict. Otherwise None."""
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
