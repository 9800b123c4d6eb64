"""Turning what a reader found into `Data`, with numbered classes and a test split."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.splits import stratified_indices
from hnnlib.datasets.user.copies import first_alike, originals, without_shared_rows
from hnnlib.datasets.user.image_checks import examined, look_at_all
from hnnlib.datasets.user.reading import LAYOUTS, Reading, Samples, some_of
from hnnlib.datasets.user.table_features import encoded
from hnnlib.errors import DataError

TEST_FRACTION = 0.2
#: A feature whose mean is this many standard deviations from 0 keeps only about seven bits of its
#: variation in float32.
_FAR = 1e5


def assemble(source: Reading, path: Path, image_size: int, split_seed: int) -> Data:
    """Return the reading as `Data`. `path` names the data in error messages.

    If there is no test split, the validation split becomes one. If there is neither, a share of
    each class is held out.
    """
    classes = _classes(source, path)
    source = without_shared_rows(source, classes, path)
    splits = {name: _split(part, classes, image_size) for name, part in source.splits.items()}
    train, val, test = splits["train"], splits.get("val"), splits.get("test")
    notes, revised = list(source.notes), source.revised
    if test is None and val is not None:
        val, test = None, val
        notes.append("There is no test split, so the validation split serves as the test split.")
    is_files = isinstance(train.inputs, ImageFiles)
    seen = look_at_all([p for part in source.splits.values() if is_files for p in part.inputs])
    inputs, columns = source.splits["train"].inputs, source.draft.columns if source.draft else ()
    first = first_alike(seen[p].pixels_hash for p in inputs) if seen else originals(inputs, columns)
    copies = torch.from_numpy(first)
    if (repeats := len(first) - len(np.unique(first))) and not (val and test):
        notes.append(f"Copies of a sample are kept in the same split. The data has {repeats}.")
        revised = True
    if test is None:
        _check_splittable(source.splits["train"], path, notes)
        kept, held_out = stratified_indices(train.labels, TEST_FRACTION, split_seed, copies)
        if not len(held_out):
            raise DataError(f"{path} cannot be split for testing: each class repeats one sample.")
        train, test, copies = train.take(kept), train.take(held_out), copies[kept]
        notes.append(
            f"There is no test split, so {len(test)} of {len(train) + len(test)} samples, about "
            f"{TEST_FRACTION:.0%} of each class, were held out with split_seed={split_seed}."
        )
    counts = test.class_counts(len(classes)).tolist()
    if untested := [name for name, count in zip(classes, counts, strict=True) if not count]:
        notes.append(f"These classes have no test sample: {some_of(untested)}.")
    # Arrays are often digits or signs, whose mirror image means something else.
    data = Data(train, val, test, classes, mirror=is_files, notes=tuple(notes), copies=copies)
    data = replace(data, columns=source.columns, revision=":3" * revised)
    if data.is_images:
        return examined(data, seen)
    return _in_float32(encoded(data, source.draft) if source.draft else data)


def _in_float32(data: Data) -> Data:
    """Convert the features to float32.

    A feature that would lose its variation, as a clock reading would, first has its median
    subtracted.
    """
    rows = np.asarray(data.train.inputs)
    if rows.dtype == np.float32:
        return data
    size, spread = abs(rows.mean(0)), rows.std(0)
    # A constant may vary in its last digits, and that must not become a feature.
    far = np.flatnonzero((size > _FAR * spread) & (np.ptp(rows, 0) > 1e-14 * size))
    offsets = np.zeros(rows.shape[1])
    if len(far):
        offsets[far] = np.median(rows[:, far], 0)
        names = [data.feature_names[n] if data.feature_names else f"feature {n}" for n in far]
        note = f"The median was subtracted from {some_of(names)}, to keep precision in float32."
        shifted = {"offsets": tuple(offsets.tolist()), "notes": (*data.notes, note)}
        data = replace(data, revision=data.revision or ":2", **shifted)  # type: ignore[arg-type]

    def convert(split: Split) -> Split:
        values = np.asarray(split.inputs) - offsets if len(far) else np.asarray(split.inputs)
        return Split(torch.from_numpy(values.astype(np.float32)), split.labels)

    return data.converted(convert)


def _classes(source: Reading, path: Path) -> tuple[str, ...]:
    if "train" not in source.splits:
        raise DataError(f"{path} has no train split, only {' and '.join(source.splits)}.")
    classes = _ordered(source.splits["train"].labels)
    if len(classes) < 2:
        raise DataError(
            f"{path} has only one class to train on, {classes[0]!r}, and a classifier needs two."
            + (f" {LAYOUTS}" if path.is_dir() else "")
        )
    for name, samples in source.splits.items():
        if unseen := _ordered(set(samples.labels).difference(classes)):
            raise DataError(
                f"{path}: the {name} split has classes with no training sample: {some_of(unseen)}. "
                f"The training classes are {some_of(classes, 10)}. Rename or remove the others, "
                f"or add training samples of them."
            )
    return classes


def _ordered(labels: Iterable[str]) -> tuple[str, ...]:
    """Return the class names in order: by value if all are integers, and otherwise as text."""
    names = sorted(set(labels))
    if all(re.fullmatch(r"[+-]?\d{1,400}", name) for name in names):
        names.sort(key=int)
    return tuple(names)


def _split(samples: Samples, classes: tuple[str, ...], image_size: int) -> Split:
    numbers = {name: number for number, name in enumerate(classes)}
    labels = torch.tensor([numbers[label] for label in samples.labels])
    if samples.inputs.dtype == object:
        return Split(ImageFiles(samples.inputs.tolist(), image_size), labels)
    return Split(torch.from_numpy(samples.inputs), labels)


def _check_splittable(samples: Samples, path: Path, notes: list[str]) -> None:
    single = [name for name, count in Counter(samples.labels).items() if count == 1]
    if 2 * len(single) > len(samples.labels):
        raise DataError(
            f"{path} cannot be split for testing: {len(single)} of its {len(samples.labels)} "
            f"samples are the only one of their class ({some_of(single)}). Labels must name "
            f"classes, not measurements or individuals."
        )
    if single:
        notes.append(f"Classes of one sample are used for training only: {some_of(single)}.")
