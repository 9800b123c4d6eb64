"""Turning samples that are in memory, or in a torch Dataset, into `Data`."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from PIL import Image
from torch import Tensor, strided
from torch.utils.data import Dataset, IterableDataset, Subset

from hnnlib._utils.files import write_failure, write_whole
from hnnlib.datasets.data import Data
from hnnlib.datasets.image_decoding import DECODER_ERRORS, is_deep, to_rgb
from hnnlib.datasets.request import Request
from hnnlib.datasets.user.arrays import MAX_UNPACKED_BYTES, to_inputs, to_labels
from hnnlib.datasets.user.numbering import assemble
from hnnlib.datasets.user.reading import Reading, Samples
from hnnlib.errors import DataError

#: Images that all have one size, up to this many pixels a side, are held in one array. Others are
#: read from files, as photos are.
SMALL_SIDE = 64

#: A file's path, a file's content, or an image.
Picture = str | bytes | Image.Image
#: Inputs and their labels. The inputs are an array, or pictures that can be iterated over twice.
Pair = tuple[np.ndarray | Iterable[Picture], Any]

#: This many samples are read twice, to detect random transforms. A random flip then goes unnoticed
#: once in 2**32 times.
_READ_TWICE = 32
_LABEL_KEYS = ("label", "labels")


def from_samples(splits: Mapping[str, Pair], origin: str, request: Request) -> Data:
    """Read each split's inputs and labels by the rules for a user's files."""
    given = [name for name, value in request.table_options.items() if value]
    notes = [f"{name} was not used, since the data is not a table." for name in given]
    inputs: dict[str, Any] = {name: x for name, (x, _) in splits.items()}
    labels = {
        name: to_labels(np.asarray(y), f"{origin}: y_{name}") for name, (_, y) in splits.items()
    }
    numeric = [isinstance(x, np.ndarray) for x in inputs.values()]
    if all(numeric):
        arrays = to_inputs({f"x_{name}": x for name, x in inputs.items()}, origin, notes)
        inputs = dict(zip(inputs, arrays.values(), strict=True))
    elif any(numeric):
        raise DataError(f"{origin}: one split holds numbers, and another holds image files.")
    else:
        inputs = _small_pixels(inputs) or _files(inputs, request.data_dir / "images")
    for name in splits:
        if len(inputs[name]) != len(labels[name]):
            counts = f"{len(inputs[name])} samples, but {len(labels[name])} labels"
            raise DataError(f"{origin}: the {name} split has {counts}.")
    reading = Reading({name: Samples(inputs[name], labels[name]) for name in splits}, notes)
    return assemble(reading, Path(origin), request.image_size, request.split_seed)


def with_class_names(data: Data, names: Sequence[str]) -> Data:
    """Give the classes their `names`, if the labels were indices into it. The order is kept."""
    by_label = {str(position): str(name) for position, name in enumerate(names)}
    if not by_label.keys() >= set(data.classes):
        return data
    return replace(data, classes=tuple(by_label[label] for label in data.classes))


def stacked(inputs: Any) -> np.ndarray | list[Picture]:
    """Return numbers as one array, and pictures as a list of them."""
    inputs = plain(inputs)
    if isinstance(inputs, np.ndarray) and inputs.dtype == object:
        inputs = inputs.tolist()  # as a DataFrame of mixed types gives its numbers
    if isinstance(inputs, list | tuple) or np.asarray(inputs).dtype.kind in "OU":
        inputs = [plain(item) for item in inputs]
        if all(isinstance(item, str | Image.Image) for item in inputs):
            return inputs
    try:
        return np.require(inputs, requirements=["ENSUREARRAY", "WRITEABLE"])
    except ValueError:
        shapes = " and ".join(map(str, list(dict.fromkeys(map(np.shape, inputs)))[:2]))
        raise DataError(f"The samples must be of one shape, but there are {shapes}.") from None


def plain(value: Any) -> Any:
    """Return a tensor as an array, a path as text, and masked numbers as NaN."""
    if hasattr(value, "toarray") or (isinstance(value, Tensor) and value.layout != strided):
        raise DataError("The inputs are sparse. Pass x.toarray(), or a tensor's x.to_dense().")
    if isinstance(value, Tensor):
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
        return value.numpy(force=True)
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        return np.ma.filled(value.astype(float), np.nan)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _small_pixels(splits: dict[str, Iterable[Picture]]) -> dict[str, np.ndarray] | None:
    """Return (N, C, H, W) for each split, or None unless all are small 8-bit images of one size."""
    pixels: dict[str, list[np.ndarray]] = {name: [] for name in splits}
    size = None
    for name, pictures in splits.items():
        for picture in pictures:
            if isinstance(picture, str):
                return None
            try:
                image = Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else picture
                size = size or image.size
                if image.size != size or max(size) > SMALL_SIDE or is_deep(image):
                    return None
                array = np.asarray(image if image.mode == "L" else to_rgb(image))
                pixels[name].append(np.atleast_3d(array))
            except (*DECODER_ERRORS, Image.DecompressionBombError):
                return None  # the reader of files says what is wrong with it
    channels = max(image.shape[2] for images in pixels.values() for image in images)
    return {name: _channels_first(images, channels) for name, images in pixels.items()}


def _channels_first(images: list[np.ndarray], channels: int) -> np.ndarray:
    array = np.empty((len(images), channels, *images[0].shape[:2]), np.uint8)
    for row, image in enumerate(images):
        array[row] = image.transpose(2, 0, 1)  # grey among colour fills all three channels
    return array


def _files(splits: dict[str, Iterable[Picture]], folder: Path) -> dict[str, np.ndarray]:
    return {
        name: np.array([_as_file(picture, folder) for picture in pictures], dtype=object)
        for name, pictures in splits.items()
    }


def _as_file(picture: Picture, folder: Path) -> str:
    """Return a picture's path. One that has none is written to `folder`, once."""
    if isinstance(picture, str):
        return str(Path(picture).expanduser().absolute())
    if isinstance(picture, Image.Image):
        image = picture if is_deep(picture) else to_rgb(picture)
        image.save(buffer := io.BytesIO(), "TIFF", compression="raw")
        picture = buffer.getvalue()
    name = hashlib.sha256(picture).hexdigest()
    path = folder / name[:2] / name[2:32]
    try:
        if not path.exists():
            write_whole(path, picture)
    except OSError as error:
        cause = write_failure("the data set's images", folder, error)
        raise DataError(f"{cause} Choose another data_dir.") from None
    return str(path)


def is_dataset(value: Any) -> bool:
    """Return whether a DataLoader would take it. Arrays, tables, text and tuples do not count."""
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
                "once, so it would keep one random draw in every epoch. Remove its random "
                "transforms and any shuffling, and use the setting `augment` for random crops."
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
    """Return a copy of a torchvision data set that yields each image's path, not its pixels.

    A data set of another kind, or one with a transform, is returned as it is.
    """
    if type(dataset) is Subset:
        return Subset(_giving_paths(dataset.dataset), dataset.indices)
    readers = getattr(dataset, "__getitem__", None), getattr(dataset, "loader", None)
    modules = (str(getattr(each, "__module__", "")) for each in readers)
    if all(name.startswith("torchvision.") for name in modules) and dataset.transform is None:
        dataset = copy(dataset)
        dataset.loader = str
    return dataset
