"""Reading every sample of a torch Dataset."""

from collections.abc import Iterator, Mapping
from copy import copy
from itertools import islice
from typing import Any

import joblib
from PIL import Image
from torch.utils.data import Dataset, IterableDataset, Subset

from hnnlib.datasets.user.npz import MAX_UNPACKED_BYTES
from hnnlib.datasets.user.samples import plain
from hnnlib.errors import DataError

#: So many samples are read twice. A random flip goes unnoticed once in 2**32 times.
_READ_TWICE = 32
_LABEL_KEYS = ("label", "labels")


def is_dataset(value: Any) -> bool:
    """Whether a DataLoader would take it. Arrays, tables, text and tuples do not count."""
    indexed = hasattr(value, "__getitem__") and hasattr(value, "__len__")
    other = isinstance(value, str | bytes | tuple | range | Mapping) or hasattr(value, "ndim")
    return isinstance(value, Dataset) or (indexed and not other)


def is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def read_dataset(dataset: Any) -> tuple[list[Any], list[Any]]:
    """Return the inputs and the labels. Image files stay on disk, if nothing transforms them."""
    dataset, inputs, labels = _giving_paths(dataset), [], []
    size, count = 0, len(dataset) if hasattr(dataset, "__len__") else 0
    for x, y in _samples(dataset):
        inputs.append(x)
        labels.append(y)
        size += 4 * x.width * x.height if isinstance(x, Image.Image) else getattr(x, "nbytes", 0)
        if len(inputs) >= _READ_TWICE and size * max(count / len(inputs), 1) > MAX_UNPACKED_BYTES:
            raise DataError(
                f"The Dataset's samples would take over {MAX_UNPACKED_BYTES // 2**30} GiB of "
                "memory. Give its images as a folder, or as an ImageFolder with no transform."
            )
    for index, (x, _) in enumerate(islice(_samples(dataset), _READ_TWICE)):
        if joblib.hash(x) != joblib.hash(inputs[index]):
            raise DataError(
                f"The Dataset's sample {index} differs each time that it is read. A run reads it "
                "once, so one random draw would be kept for good. Remove its random transforms "
                "and any shuffling. The setting `augment` crops images afresh in every epoch."
            )
    return inputs, labels


def class_names(dataset: Any) -> tuple[str, ...]:
    """Return the name of each label, if the Dataset lists them as torchvision's do."""
    if isinstance(dataset, Subset):
        return class_names(dataset.dataset)
    names, labels = getattr(dataset, "classes", None), getattr(dataset, "class_to_idx", {})
    if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None):
        return ()
    if len(labels) == len(names):
        names = sorted(labels, key=labels.__getitem__)
    return tuple(str(name[0] if isinstance(name, tuple) else name) for name in names)


def _samples(dataset: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(dataset, IterableDataset):
        return map(_input_and_label, dataset)
    if not hasattr(dataset, "__len__"):
        raise DataError(f"The {type(dataset).__name__} needs a __len__, to say where it ends.")
    return (_input_and_label(dataset[index]) for index in range(len(dataset)))


def _input_and_label(sample: Any) -> tuple[Any, Any]:
    if (
        isinstance(sample, Mapping)
        and len(sample) == 2
        and any(key in sample for key in _LABEL_KEYS)
    ):
        sample = [sample[key] for key in sorted(sample, key=_LABEL_KEYS.__contains__)]
    if not is_pair(sample):
        parts = f" of {len(sample)} items" if isinstance(sample, tuple | list | Mapping) else ""
        found = type(sample).__name__ + parts
        raise DataError(f"A Dataset's samples must be pairs (input, label), but one is a {found}.")
    # A copy keeps no file open, and no buffer that the Dataset may fill again.
    x, y = (part.copy() if hasattr(part, "copy") else part for part in map(plain, sample))
    return x, y


def _giving_paths(dataset: Any) -> Any:
    """Return a torchvision set of untransformed files with a path in place of each image."""
    if type(dataset) is Subset:
        return Subset(_giving_paths(dataset.dataset), dataset.indices)
    readers = getattr(dataset, "__getitem__", None), getattr(dataset, "loader", None)
    modules = (str(getattr(each, "__module__", "")) for each in readers)
    if all(name.startswith("torchvision.") for name in modules) and dataset.transform is None:
        dataset = copy(dataset)
        dataset.loader = str
    return dataset
