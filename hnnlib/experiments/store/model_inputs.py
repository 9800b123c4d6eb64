"""Turning what a user predicts on into the tensors that a model was trained on."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from hnnlib.datasets.data import Data, LazyImages
from hnnlib.datasets.image_decoding import open_rgb, to_rgb
from hnnlib.datasets.images import USUAL, Framing, decode_image, list_images
from hnnlib.datasets.user import read_vectors
from hnnlib.datasets.user.table import name_key
from hnnlib.errors import DataError

_IMAGE_BATCH, _VECTOR_BATCH = 64, 1024

Picture = str | Path | Image.Image


@dataclass(frozen=True)
class InputForm:
    #: (D,) or (C, H, W), before any frozen backbone.
    shape: tuple[int, ...]
    #: Image files, or arrays: of 8-bit levels, of floats in [0, 1], or in units of their own.
    kind: Literal["files", "levels", "unit", "raw"]
    feature_names: tuple[str, ...] | None
    framing: Framing = USUAL

    @classmethod
    def of(cls, data: Data) -> Self:
        inputs, shape = data.train.inputs, data.input_shape
        if isinstance(inputs, LazyImages):
            return cls(shape, "files", None, getattr(inputs, "framing", USUAL))
        if inputs.dtype == torch.uint8:
            return cls(shape, "levels", None)
        unit = data.is_images and inputs.min() >= 0 and inputs.max() <= 1
        return cls(shape, "unit" if unit else "raw", data.feature_names)

    def batches(self, inputs: Any) -> Iterator[Tensor]:
        """Float32 batches. Files are decoded a batch at a time."""
        if self.feature_names is not None and _has_names(inputs):
            inputs = _named_features(inputs, self.feature_names)
        # An array or a Series of text can only be a list of paths.
        if isinstance(inputs, tuple | Iterator) or _is_text_array(inputs):
            inputs = list(inputs)
        items = inputs if isinstance(inputs, list) else [inputs]
        if not items:
            raise DataError("There is nothing to predict on: the list is empty.")
        if not all(isinstance(item, str | os.PathLike | Image.Image) for item in items):
            array = self._array(inputs)
            yield from array.split(_VECTOR_BATCH if len(self.shape) == 1 else _IMAGE_BATCH)
        elif len(self.shape) == 1:
            for item in items:
                yield from self._table(item).split(_VECTOR_BATCH)
        else:
            pictures = [picture for item in items for picture in _pictures(item)]
            for start in range(0, len(pictures), _IMAGE_BATCH):
                chunk = pictures[start : start + _IMAGE_BATCH]
                yield torch.stack([self._decode(picture) for picture in chunk]) / 255

    def _table(self, path: Picture) -> Tensor:
        if self.feature_names is None or isinstance(path, Image.Image):
            tables = "" if self.feature_names is None else ", or a table with its columns"
            raise DataError(f"This model takes arrays of shape (N, {self.shape[0]}){tables}.")
        return read_vectors(path, self.feature_names)

    def _decode(self, picture: Picture) -> Tensor:
        channels, height, width = self.shape
        if self.kind == "files":
            return decode_image(picture, height, self.framing)
        if self.kind == "raw" or channels not in (1, 3):
            raise DataError(
                f"This model was trained on arrays of shape {self.shape} that are not plain grey "
                "or RGB pictures. Pass arrays in the same units."
            )
        if isinstance(picture, Image.Image):
            image = to_rgb(picture)
        else:
            image = open_rgb(picture, 2 * max(height, width))
        image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
        pixels = np.array(image.convert("L" if channels == 1 else "RGB"))
        return torch.from_numpy(pixels).view(height, width, channels).permute(2, 0, 1)

    def _array(self, inputs: Any) -> Tensor:
        array = _numbers(inputs)
        with np.errstate(over="ignore"):
            values = np.array(self._laid_out(array, isinstance(inputs, Tensor)), np.float32)
        finite = np.isfinite(values).reshape(len(values), -1).all(1)
        if not finite.all():
            raise DataError(f"Input {finite.argmin()} holds a value that is NaN or infinite.")
        tensor = torch.from_numpy(values)
        return tensor.round() / 255 if self._holds_levels(array) else tensor

    def _laid_out(self, array: np.ndarray, is_tensor: bool) -> np.ndarray:
        """One sample or many, as (N, *shape)."""
        first, last = self.shape, (*self.shape[1:], self.shape[0])
        forms = [first, last, *([first[1:]] if first[0] == 1 else [])]
        for batch in (array, array[None]):
            form = batch.shape[1:]
            if form in forms and batch.ndim and len(batch):
                # Where both orders fit, a tensor has its channels first and an array has them last.
                if form == last and not (is_tensor and form == first):
                    return np.moveaxis(batch, -1, 1)
                return batch.reshape(-1, *self.shape)
        resize = " Image files and PIL images of any size are resized." * (len(self.shape) == 3)
        raise DataError(
            f"The inputs have shape {array.shape}, but this model takes one or more samples of "
            f"shape {' or '.join(map(str, dict.fromkeys(forms)))}.{resize}"
        )

    def _holds_levels(self, array: np.ndarray) -> bool:
        """Whether the values run to 255 where the model's run to 1."""
        if self.kind == "raw":
            return False
        low, high = float(array.min()), float(array.max())
        if self.kind == "unit":
            if array.dtype != np.uint8 and high >= 128:
                raise DataError(f"The pixels reach {high:g}, but this model's lie in [0, 1].")
            return array.dtype == np.uint8 and high > 1
        if low < 0 or high > 255:
            raise DataError(
                f"The pixels run from {low:g} to {high:g}, but this model takes 0 to 255, or "
                "floats in [0, 1]. It standardises them itself."
            )
        return array.dtype.kind in "iu" or high > 1


def _is_text_array(inputs: Any) -> bool:
    kind = getattr(getattr(inputs, "dtype", None), "kind", None)
    return kind in ("U", "O") and inputs.ndim == 1


def _pictures(item: Picture) -> Sequence[Picture]:
    if isinstance(item, Image.Image):
        return [item]
    path = Path(item).expanduser()
    found = list_images(path) if path.is_dir() else [path]
    if not found:
        raise DataError(f"The folder {path} holds no images.")
    return found


def _has_names(inputs: Any) -> bool:
    """Whether it is a dict, a DataFrame or one row of a DataFrame."""
    if not hasattr(inputs, "items"):
        return False
    return hasattr(inputs, "columns") or any(isinstance(key, str) for key, _ in inputs.items())


def _named_features(inputs: Any, names: tuple[str, ...]) -> np.ndarray:
    """The model's features in its order. Names match as they do in a table's file."""
    by_key: dict[str, list[tuple[Any, Any]]] = {}
    for given, values in inputs.items():
        by_key.setdefault(name_key(str(given)), []).append((given, values))
    columns = []
    for name in names:
        alike = by_key.get(name_key(name), [])
        found = [column for column in alike if column[0] == name] or alike
        if not found:
            raise DataError(f"The table lacks the column {name!r}, which the model needs.")
        if len(found) > 1:
            raise DataError(f"The table has {len(found)} columns named {name!r}.")
        columns.append(_column(name, found[0][1]))
    if len({len(column) for column in columns}) > 1:
        raise DataError("The table's columns differ in length.")
    return np.stack(columns, 1)


def _column(name: str, values: Any) -> np.ndarray:
    cells = np.atleast_1d(values)
    if cells.dtype.kind not in "biuf":
        # Text is never parsed here: only a whole file can show what "1.234" means.
        for row, cell in enumerate(cells.tolist()):
            if not isinstance(cell, Real | np.bool_):
                raise DataError(f"Input {row}, column {name!r}: {cell!r} is not a number.")
    return cells.astype(float)


def _numbers(inputs: Any) -> np.ndarray:
    def plain(item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        return (item.float() if item.is_floating_point() else item).numpy(force=True)

    try:
        array = np.asarray(
            [plain(i) for i in inputs] if isinstance(inputs, list) else plain(inputs)
        )
    except ValueError:
        raise DataError("The inputs differ in shape or in kind.") from None
    if array.dtype.kind not in "biuf":
        raise DataError(
            f"Cannot predict on a {type(inputs).__name__} of {array.dtype}. Pass paths, PIL "
            "images, or an array or tensor of real numbers."
        )
    return array
