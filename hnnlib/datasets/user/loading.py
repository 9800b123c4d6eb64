"""Loading a user's data from a path or a DataFrame, with the reader that suits it."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import pandas as pd

from hnnlib.datasets.data import Data
from hnnlib.datasets.files import files_fingerprint, visible_entries
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.request import TableOptions
from hnnlib.datasets.user.arrays import read_npz
from hnnlib.datasets.user.image_folders import read_folder
from hnnlib.datasets.user.labelled_table import LabelledTable, Tables
from hnnlib.datasets.user.numbering import assemble
from hnnlib.datasets.user.objects import NamedFrame
from hnnlib.datasets.user.reading import LAYOUTS, Reading, some_of, split_named
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_files import TABLE_SUFFIXES
from hnnlib.errors import DataError, MissingDataError

Given = Path | str | pd.DataFrame


def load_path(path: Given, *, image_size: int, split_seed: int = 0, **table_options: Any) -> Data:
    """Load an image folder, a table of features or of image paths, or an `.npz` file.

    `Data.notes` lists the rules that were applied.

    Args:
        path: A file, a folder or a DataFrame.
        image_size: The size at which image files are read. Arrays keep their own.
        split_seed, table_options: As the settings of a run, such as `label_column`.
    """
    options = TableOptions(**table_options)
    with located(path) as found:
        if tables := _tables_at(found):
            table = LabelledTable(tables, options)
            reading = table.read()
            if others := _other_tables(found, tables):
                reading.notes.append(
                    f"These tables name no split, and were left out: {some_of(others)}."
                )
        else:
            reading = read_folder(found) if found.is_dir() else read_npz(found)
            for name in filter(table_options.get, table_options):
                reading.notes.append(f"{name} was not used, since the data is not a table.")
        origin = found if isinstance(found, Path) else Path("The DataFrame")
        data = assemble(reading, origin, image_size, split_seed)
        if isinstance(data.train.inputs, ImageFiles):
            fingerprint = _images_fingerprint(reading)
        elif tables:
            fingerprint = _tables_fingerprint(found, tables, table.label)
        else:
            fingerprint = files_fingerprint([found])
    return replace(data, fingerprint=fingerprint)


def read_table(path: Given, *, names: Sequence[str] = (), **table_options: Any) -> pd.DataFrame:
    """Return a table's cells as cleaned text.

    `names` are column names to expect. They tell the header from any title above it.
    """
    with _found_tables(path) as (_, tables):
        first, *others = (Table(t, names, TableOptions(**table_options)) for t in tables.values())
    for other in others:
        first.extend(other, [])
    return pd.DataFrame({n: first.text(n) for n in first.names}).rename(columns=first.names)


def open_new_table(
    given: Given, wanted: Sequence[str], options: TableOptions, legacy: str | None = None
) -> Table:
    """Open a table to predict on. Given a folder of tables, open that of its last split."""
    with _found_tables(given) as (found, tables):
        if "test" not in tables and (others := _other_tables(found, tables)):
            raise DataError(f"{found} has no test table. Name a file, such as {some_of(others)}.")
        table = Table(source := list(tables.values())[-1], wanted, options, legacy)
    if source is not found:
        table.notes.append(f"Of the folder's tables, {Path(table.name).name} was read.")
    return table


@contextmanager
def _found_tables(given: Given) -> Iterator[tuple[Any, Tables]]:
    with located(given) as found:
        if not (tables := _tables_at(found)):
            raise DataError(f"{found} is not a table, such as a CSV, Excel or Parquet file.")
        yield found, tables


def _tables_at(found: Path | pd.DataFrame) -> Tables:
    """Return the table of each split, or nothing if the data is not in tables.

    A folder of images counts as images, even if tables lie beside them.
    """
    if not isinstance(found, Path) or not found.is_dir():
        return {"train": found} if not isinstance(found, Path) or _is_table(found) else {}
    if not (files := _table_files(found)):
        return {}
    # If the folder turns out to have no tables for its splits either, `load_path` reads it again
    # and raises this error.
    with suppress(DataError):
        if len({label for part in read_folder(found).splits.values() for label in part.labels}) > 1:
            return {}
    tables: dict[str, Path] = {}
    for split in ("train", "val", "test"):
        named = [path for path in files if split_named(path.name.partition(".")[0]) == split] or [
            p for p in files if split in map(split_named, re.findall("[a-z]+", p.name.lower()))
        ]
        if len(named) > 1:
            raise DataError(f"Both {named[0]} and {named[1]} name the {split} split. Move one.")
        if named:
            tables[split] = named[0]
    return tables if "train" in tables else {}


def _table_files(folder: Path) -> list[Path]:
    return [path for entry in visible_entries(folder) if _is_table(path := Path(entry.path))]


def _other_tables(found: Path | pd.DataFrame, tables: Tables) -> list[str]:
    files = _table_files(found) if isinstance(found, Path) and found.is_dir() else []
    return [path.name for path in files if path not in tables.values()]


@contextmanager
def located(given: Given) -> Iterator[Any]:
    """Yield the DataFrame, or the absolute path, and turn any OSError into a DataError.

    The path is absolute because the working directory may change during a run.
    """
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


def _tables_fingerprint(found: Path | pd.DataFrame, tables: Tables, label: int) -> str:
    if isinstance(found, pd.DataFrame):
        return _digest([NamedFrame.of(found), label])
    content = files_fingerprint(cast(Iterable[Path], tables.values()))
    return _digest([content, label, *(tables if found.is_dir() else ())])


def _images_fingerprint(source: Reading) -> str:
    splits = source.splits.items()
    return _digest({name: [part.labels, files_fingerprint(part.inputs)] for name, part in splits})


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
