"""Choosing the reader for a path or a DataFrame."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from hnnlib.datasets.data import Data
from hnnlib.datasets.image_listing import visible_entries
from hnnlib.datasets.images import files_fingerprint
from hnnlib.datasets.table_form import TableForm
from hnnlib.datasets.user.frames import NamedFrame
from hnnlib.datasets.user.image_folders import read_folder
from hnnlib.datasets.user.npz import check_npz, read_npz
from hnnlib.datasets.user.numbering import assemble
from hnnlib.datasets.user.reading import LAYOUTS, Reading
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_features import features_of
from hnnlib.datasets.user.table_files import TABLE_SUFFIXES
from hnnlib.datasets.user.table_source import LabelledTable, Tables, split_files
from hnnlib.errors import DataError, MissingDataError

Given = Path | str | pd.DataFrame


def load_path(
    path: Given,
    *,
    image_size: int,
    label_column: str | None = None,
    split_seed: int = 0,
    columns: Sequence[str] = (),
    ignore_columns: Sequence[str] = (),
    encoding: str | None = None,
    **_: Any,
) -> Data:
    """Load an image folder, a table of features or of image paths, or an `.npz` file.

    `Data.notes` lists the rules that were applied.

    Args:
        path: A file, a folder or a DataFrame.
        image_size: The size at which image files are read. Arrays keep their own.
        label_column, split_seed, columns, ignore_columns, encoding: As the settings of a run.
    """
    with located(path) as found:
        if (tables := tables_at(found)) is not None:
            reading = LabelledTable(tables, label_column, columns, ignore_columns, encoding).read()
        else:
            reading = read_folder(found) if found.is_dir() else read_npz(found)
            given = {"label_column": label_column, "columns": columns, "encoding": encoding}
            for name, value in (given | {"ignore_columns": ignore_columns}).items():
                reading.notes.extend(
                    [f"{name} was not used, since the data is not a table."] * bool(value)
                )
        origin = found if isinstance(found, Path) else Path("The DataFrame")
        return assemble(reading, origin, image_size, split_seed)


def path_fingerprint(path: Given, *, label_column: str | None = None, **choices: Any) -> str:
    """A hash of the content that `load_path` reads with the same `choices`, wherever it lies."""
    with located(path) as found:
        if (tables := tables_at(found)) is None:
            if found.is_dir():
                return _images_fingerprint(read_folder(found))
            check_npz(found)
            return files_fingerprint([found])
        table = LabelledTable(tables, label_column, **choices)
        if table.image is not None:
            return _images_fingerprint(table.read())
        if isinstance(tables, dict):
            return _digest([files_fingerprint(list(tables.values())), table.label, *tables])
        content = files_fingerprint([tables]) if isinstance(tables, Path) else NamedFrame.of(tables)
        return _digest([content, table.label])


def read_table(
    path: Given, *, encoding: str | None = None, names: Sequence[str] = ()
) -> pd.DataFrame:
    """A table's cells as cleaned text. `names` that the header holds tell it from a title."""
    first, *others = open_tables(path, names, encoding)
    for other in others:
        first.extend(other, [])
    texts = {column: first.text(column) for column in range(len(first.names))}
    kept = {column: cells for column, cells in texts.items() if first.names[column] or any(cells)}
    return pd.DataFrame(kept).rename(columns=dict(enumerate(first.names)))


def read_vectors(path: Path | str, feature_names: Sequence[str]) -> Tensor:
    """The named columns of a table as float32 (N, D). Other columns may hold anything."""
    form = TableForm.of_numbers(feature_names)
    return torch.from_numpy(features_of(open_tables(path, feature_names)[-1], form)).float()


def open_tables(
    given: Given, wanted: Sequence[str], encoding: str | None = None, legacy: str | None = None
) -> list[Table]:
    """A table, or those of a folder, of which the one to test on is last."""
    with located(given) as found:
        if (tables := tables_at(found)) is None:
            raise DataError(f"{found} is not a table, such as a CSV, Excel or Parquet file.")
        sources = tables.values() if isinstance(tables, dict) else [tables]
        return [Table(source, wanted, encoding, legacy) for source in sources]


def tables_at(found: Path | pd.DataFrame) -> Tables | None:
    """None for an `.npz` file or a folder of images, which may well have tables beside them."""
    if not isinstance(found, Path) or not found.is_dir():
        return None if isinstance(found, Path) and not _is_table(found) else found
    entries = [Path(entry.path) for entry in visible_entries(found)]
    if not (files := list(filter(_is_table, entries))):
        return None
    try:
        if len({label for part in read_folder(found).splits.values() for label in part.labels}) > 1:
            return None
    except DataError:
        pass  # if there are no tables for its splits either, it is read again for this error
    return split_files(files) or None


@contextmanager
def located(given: Given) -> Iterator[Any]:
    """A DataFrame, or an absolute path, since the working directory may change in a run."""
    if isinstance(given, NamedFrame | pd.DataFrame):
        yield given.frame if isinstance(given, NamedFrame) else given
        return
    try:
        path = Path(given).expanduser().absolute()
    except RuntimeError:  # ~name of no known user
        path = Path(given).absolute()
    try:
        if not path.exists():
            raise MissingDataError(f"{path} does not exist. {LAYOUTS}")
        if not (path.is_dir() or _is_table(path) or path.suffix.lower() == ".npz"):
            raise DataError(f"{path} is not a kind of file that can be read. {LAYOUTS}")
        yield path
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _is_table(path: Path) -> bool:
    # Excel keeps a lock file beside a workbook that is open.
    return path.suffix.lower() in TABLE_SUFFIXES and path.is_file() and path.name[:2] != "~$"


def _images_fingerprint(source: Reading) -> str:
    splits = source.splits.items()
    return _digest({name: [part.labels, files_fingerprint(part.inputs)] for name, part in splits})


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
