"""Keeping the copies of a sample on one side of every split, so that test scores are honest.

Where hnnlib makes the split, `originals` finds the copies that must stay together. Where the user
made it, `without_shared_rows` and `without_shared_images` remove the copies from training.
"""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from hnnlib.datasets.data import Column, Data, Split
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.user.reading import Reading, Samples, some_of
from hnnlib.errors import DataError

#: A column with at most this many values cannot tell samples apart.
_FEW = 20


def first_alike(keys: Iterable[Hashable]) -> np.ndarray:
    """Return the position at which each key first occurs.

    >>> first_alike("abab").tolist()
    [0, 1, 0, 1]
    """
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key, position) for position, key in enumerate(keys)])


def originals(samples: np.ndarray, columns: Iterable[Column] = ()) -> np.ndarray:
    """Return the position of the first copy of each row or image.

    Rows whose columns all have few values are often equal by chance, and new rows will equal them
    too. Such rows count as copies only if they are much more common than chance would make them.
    """
    first, own = _first_equal(samples), np.arange(len(samples))
    if samples.ndim > 2 or (first == own).all():
        return first
    categories = {number for number, column in enumerate(columns) if column.values}
    numbers = (cells for number, cells in enumerate(samples.T) if number not in categories)
    if any(len(np.unique(cells)) > _FEW for cells in numbers):
        return first
    return np.where(_beyond_chance(samples, first), first, own)


def without_shared_rows(source: Reading, classes: Sequence[str], path: Path) -> Reading:
    """Leave out the training rows that the validation or test split has too.

    Rows that are equal by chance stay in, as `originals` explains.
    """
    train = source.splits["train"]
    held_out = [part.inputs for name, part in source.splits.items() if name != "train"]
    if train.inputs.ndim != 2 or not held_out:
        return source
    rows, start = np.concatenate([*held_out, train.inputs]), sum(map(len, held_out))
    first = _first_equal(rows)
    shared = first[start:] < start
    if not shared.any() or not (shared := shared & _beyond_chance(rows, first)[start:]).any():
        return source
    kept = Samples(train.inputs[~shared], list(compress(train.labels, ~shared)))
    remaining = set(kept.labels)
    _refuse_emptied([name for name in classes if name not in remaining], "row", f"{path}: ")
    note = f"Left out of training, as copies of test or validation rows: {shared.sum()} in all."
    splits = source.splits | {"train": kept}
    return replace(source, splits=splits, notes=[*source.notes, note], revised=True)


def without_shared_images(data: Data) -> Data:
    """Leave each image in one split only: the first of test, val and train that has it."""
    if not data.is_images:
        return data
    taken = set(_pixel_hashes(data.test))
    for name, others in (("val", "the test split"), ("train", "the validation or test split")):
        if (split := getattr(data, name)) is None:
            continue
        hashes = _pixel_hashes(split)
        shared = torch.tensor([each in taken for each in hashes])
        taken.update(hashes)
        if shared.any():
            names = some_of(_names(split, shared.nonzero().flatten().tolist()), 3)
            note = f"Left out of the {name} split, as images that {others} has too: {names}."
            data = replace(_keeping(data, name, ~shared), notes=(*data.notes, note))
    counts = data.train.class_counts(len(data.classes)).tolist()
    _refuse_emptied([name for name, n in zip(data.classes, counts, strict=True) if not n], "image")
    return data


def _refuse_emptied(classes: list[str], sample: str, place: str = "") -> None:
    """Raise DataError for the `classes` that have lost all their training samples."""
    if classes:
        raise DataError(
            f"{place}Every training {sample} of {some_of(classes)} is in the validation or test "
            f"split too, so its accuracy would say nothing. Give each split its own {sample}s, or "
            "give no splits."
        )


def _first_equal(samples: np.ndarray) -> np.ndarray:
    # Adding 0 turns the -0.0 that rounding leaves into 0.0.
    return first_alike(hashlib.sha256(np.ascontiguousarray(s + 0).data).digest() for s in samples)


def _beyond_chance(rows: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Return which rows are ten times as common as independent columns would make them."""
    expected = np.full(len(rows), float(len(rows)))
    for cells in rows.T:
        _, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
        expected *= counts[places] / len(rows)
    return np.bincount(first)[first] > 10 * expected


def _keeping(data: Data, name: str, kept: torch.Tensor) -> Data:
    """Return the data with only the `kept` samples in the split `name`, and a new revision."""
    rows, data = kept.nonzero().flatten(), replace(data, revision=f"{data.revision}:{name} apart")
    if name == "val":
        return replace(data, val=data.validation.take(rows) if len(rows) else None)
    copies = None if data.copies is None else data.copies[rows]
    return replace(data, train=data.train.take(rows), copies=copies)


def _pixel_hashes(split: Split) -> list[bytes]:
    if isinstance(split.inputs, torch.Tensor):
        return [hashlib.sha256(image.data).digest() for image in split.inputs.numpy()]
    assert isinstance(split.inputs, ImageFiles) and split.inputs.pixel_hashes is not None
    return split.inputs.pixel_hashes.tolist()


def _names(split: Split, rows: list[int]) -> list[str]:
    if not isinstance(split.inputs, ImageFiles):
        return [f"image {row}" for row in rows]
    return ["/".join(Path(path).parts[-2:]) for path in split.inputs.paths[rows]]
