"""Choosing the reader for a path."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from hnnlib.datasets.data import Data
from hnnlib.datasets.images import files_fingerprint
from hnnlib.datasets.user.encoding import WORKBOOK_SUFFIXES
from hnnlib.datasets.user.image_folders import read_folder
from hnnlib.datasets.user.npz import check_npz, read_npz
from hnnlib.datasets.user.numbering import assemble
from hnnlib.datasets.user.reading import LAYOUTS, Reading
from hnnlib.datasets.user.table import Table, clean
from hnnlib.datasets.user.table_source import LabelledTable, read_features
from hnnlib.errors import DataError, MissingDataError

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *WORKBOOK_SUFFIXES)


def load_path(
    path: Path | str,
    *,
    image_size: int,
    label_column: str | None = None,
    split_seed: int = 0,
    columns: Sequence[str] = (),
    ignore_columns: Sequence[str] = (),
    encoding: str | None = None,
) -> Data:
    """Load an image folder, a table of features or of image paths, or an `.npz` file.

    Image files are read at `image_size`; arrays keep their own size. `Data.notes` lists the rules
    that were applied.
    """
    with _located(path) as path:
        if _is_table(path):
            source = LabelledTable(path, label_column, encoding).read(columns, ignore_columns)
        else:
            source = read_folder(path) if path.is_dir() else read_npz(path)
            if label_column is not None:
                source.notes.append("label_column was not used, since the data is not a table.")
        return assemble(source, path, image_size, split_seed)


def path_fingerprint(path: Path | str, *, label_column: str | None = None) -> str:
    """A hash of the content that `load_path` reads, wherever it lies."""
    with _located(path) as path:
        if path.is_dir():
            return _images_fingerprint(read_folder(path))
        if not _is_table(path):
            check_npz(path)
            return files_fingerprint([path])
        table = LabelledTable(path, label_column)
        if table.image is not None:
            return _images_fingerprint(table.read())
        return _digest([files_fingerprint([path]), table.label])


def read_table(
    path: Path | str | pd.DataFrame, *, encoding: str | None = None, names: Sequence[str] = ()
) -> pd.DataFrame:
    """A table's cells as cleaned text. `names` that the header holds tell it from a title."""
    if isinstance(path, pd.DataFrame):
        return path.fillna("").map(str).map(clean).rename(columns=str)
    with _located(path) as path:
        table = Table(path, names, encoding)
        rows = [list(map(clean, cells[: len(table.names)])) for _, cells in table.rows()]
        return pd.DataFrame(rows, columns=table.names)


def read_vectors(path: Path | str, feature_names: Sequence[str]) -> Tensor:
    """The named columns of a table as float32 (N, D). Other columns may hold anything."""
    with _located(path) as path:
        if not _is_table(path):
            raise DataError(f"{path} is not a CSV or TSV file.")
        return torch.from_numpy(read_features(path, feature_names))


@contextmanager
def _located(given: Path | str) -> Iterator[Path]:
    """The absolute path, since images are read later, when the working directory may differ."""
    try:
        path = Path(given).expanduser().absolute()
    except RuntimeError:  # ~name of no known user
        path = Path(given).absolute()
    try:
        if not path.exists():
            raise MissingDataError(f"{path} does not exist. {LAYOUTS}")
        is_file = path.is_file() and path.suffix.lower() in (".npz", *_TABLE_SUFFIXES)
        if not is_file and not path.is_dir():
            raise DataError(f"{path} is not a kind of file that can be read. {LAYOUTS}")
        yield path
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _is_table(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in _TABLE_SUFFIXES


def _images_fingerprint(source: Reading) -> str:
    splits = source.splits.items()
    return _digest({name: [part.labels, files_fingerprint(part.inputs)] for name, part in splits})


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
