"""What every reader returns, and the helpers that the readers share for names and messages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hnnlib.datasets.data import TableForm

LAYOUTS = """The data may be:
  - a folder with one subfolder of images for each class, or train/, val/ and test/ of those;
  - a table (CSV, Excel, Parquet, DataFrame) with a 'label' column and features or image paths;
  - a folder of tables, named as train.csv and test.csv are;
  - an .npz file with x_train, y_train, x_test and y_test, or with x and y."""

_SPLIT_NAMES = {
    "train": "train|training",
    "val": "val|valid|validate|validation|dev",
    "test": "test|testing|eval|evaluation",
}


@dataclass(frozen=True)
class Samples:
    """One split's inputs, which are numbers or image paths, and the name of each one's class."""

    inputs: np.ndarray
    labels: list[str]


@dataclass(frozen=True)
class Reading:
    """A data set as a reader found it, before its classes are numbered and it is split."""

    #: The keys are "train", "val" and "test". Samples that are not split yet are under "train".
    splits: dict[str, Samples]
    notes: list[str] = field(default_factory=list)
    #: What became of each column of a table, in a few words.
    columns: dict[str, str] = field(default_factory=dict)
    #: A table's form before it is fitted to the training rows: it has no medians yet, and its
    #: categories have the values of every split.
    draft: TableForm | None = None
    #: Whether an earlier release read the same files differently.
    revised: bool = False


def split_named(name: str) -> str | None:
    """Return the split that the name of a folder, an array or a cell stands for, or None.

    >>> split_named("Training_Set"), split_named("tram")
    ('train', None)
    """
    for split, spellings in _SPLIT_NAMES.items():
        if re.fullmatch(f"({spellings})([ _-]?(set|data|images))?", name.strip().lower()):
            return split
    return None


def some_of(names: Sequence[str], shown: int = 5) -> str:
    """Return the first few names, quoted, for use in a message."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(map(quoted, names[:shown])) + more


def quoted(text: str, longest: int = 80) -> str:
    return repr(text if len(text) <= longest else text[:longest] + "…")
