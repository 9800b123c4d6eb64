"""Convert a user's files, tables and arrays into the tensors that a saved model takes."""

import os
import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, cast

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import Dataset

from hnnlib.datasets.data import Data, TableForm
from hnnlib.datasets.files import scan_images
from hnnlib.datasets.image_decoding import open_rgb, to_8_bits, to_rgb
from hnnlib.datasets.images import USUAL, Framing, ImageFiles, decode_image
from hnnlib.datasets.request import TableOptions
from hnnlib.datasets.user.arrays import read_last_split
from hnnlib.datasets.user.cells import name_key
from hnnlib.datasets.user.loading import located, open_new_table
from hnnlib.datasets.user.objects import as_frame
from hnnlib.datasets.user.reading import some_of
from hnnlib.datasets.user.samples import read_dataset
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_columns import PATH_NAMES, image_column, read_paths
from hnnlib.datasets.user.table_features import features_of
from hnnlib.datasets.user.table_files import TABLE_SUFFIXES
from hnnlib.errors import DataError, DataNote

_IMAGE_BATCH, _VECTOR_BATCH = 64, 1024

Picture = str | Path | Image.Image


@dataclass(frozen=True)
class InputForm:
    """The form of the inputs on which a model was trained. New inputs are converted to it."""

    #: The shape of one sample, (D,) or (C, H, W), before any frozen backbone.
    shape: tuple[int, ...]
    #: "files" means image files. The others mean arrays: "levels" of uint8, "unit" of pixels in
    #: [0, 1], and "raw" of any other numbers.
    kind: Literal["files", "levels", "unit", "raw"]
    feature_names: tuple[str, ...] | None
    framing: Framing = USUAL
    table: TableForm | None = None
    #: These are subtracted from the features before they become float32, to keep their digits.
    offsets: tuple[float, ...] | None = None

    @classmethod
    def of(cls, data: Data) -> Self:
        inputs, shape = data.train.inputs, data.input_shape
        if isinstance(inputs, ImageFiles):
            return cls(shape, "files", None, inputs.framing)
        if inputs.dtype == torch.uint8:
            return cls(shape, "levels", None)
        unit = data.is_images and inputs.min() >= 0 and inputs.max() <= 1
        kind: Any = "unit" if unit else "raw"
        return cls(shape, kind, data.feature_names, USUAL, data.table, data.offsets)

    def batches(self, samples: Tensor | list[Picture]) -> Iterator[Tensor]:
        """Yield the samples in float32 batches. Images are decoded one batch at a time."""
        if isinstance(samples, Tensor):
            yield from samples.split(_VECTOR_BATCH if len(self.shape) == 1 else _IMAGE_BATCH)
            return
        for start in range(0, len(samples), _IMAGE_BATCH):
            chunk = samples[start : start + _IMAGE_BATCH]
            yield torch.stack([self._decode(picture) for picture in chunk]) / 255

    def samples(self, inputs: Any, options: TableOptions) -> Tensor | list[Picture]:
        """Return the user's inputs as one tensor, or as a list of images still to be decoded."""
        if (table := self.table_in(inputs, options)) is not None:
            if (form := self._form()) is not None:
                samples = self._array(features_of(table, form))
            elif (column := image_column(table)) is not None:
                samples = read_paths(table, column).tolist()
            else:
                raise DataError(f"{table.name} has no column of image paths, as this model needs.")
            for note in table.notes:
                warn_caller(note)
            return samples
        if is_npz(inputs):
            with located(inputs) as path:
                return self._array(read_last_split(path, "x"))
        if isinstance(inputs, Dataset):
            inputs = read_dataset(inputs)[0]
        # An array or a Series of text can only be a list of paths.
        if isinstance(inputs, tuple | Iterator) or _is_text_array(inputs):
            inputs = list(inputs)
        items = inputs if isinstance(inputs, list) else [inputs]
        if not items:
            raise DataError("There is nothing to predict on: the list is empty.")
        if not all(isinstance(item, str | os.PathLike | Image.Image) for item in items):
            return self._array(inputs)
        if len(self.shape) == 3:
            return [picture for item in items for picture in _pictures(item)]
        if self.feature_names is None or any(isinstance(item, Image.Image) for item in items):
            tables = "" if self.feature_names is None else ", or a table with its columns"
            raise DataError(f"This model takes arrays of shape (N, {self.shape[0]}){tables}.")
        return torch.cat([cast(Tensor, self.samples(item, options)) for item in items])

    def table_in(
        self, inputs: Any, options: TableOptions, also: Sequence[str] = ()
    ) -> Table | None:
        """Open `inputs` as a table, or return None if they are not a table that the model takes.

        `also` names columns to look for besides the model's own, such as the labels.
        """
        if isinstance(inputs, Table):
            return inputs
        form, is_path = self._form(), isinstance(inputs, str | os.PathLike) and not is_npz(inputs)
        if form is None:
            is_table = (
                Path(inputs).suffix.lower() in TABLE_SUFFIXES
                if is_path
                else isinstance(inputs, pd.DataFrame)
            )
            lists_images = is_table and len(self.shape) == 3
            return open_new_table(inputs, [*PATH_NAMES, *also], options) if lists_images else None
        names = [*(column.name for column in form.columns), *also]
        given = inputs if is_path else as_frame(inputs, names)
        trained = form.options
        options = replace(
            options,
            categories=trained.categories,
            decimal=options.decimal or trained.decimal,
            gap_marks=(*options.gap_marks, *(set(trained.gap_marks) - set(options.zero_marks))),
            zero_marks=(*options.zero_marks, *(set(trained.zero_marks) - set(options.gap_marks))),
            header_row=options.header_row or (0 if trained.header_row == 0 else options.header_row),
        )
        table = None if given is None else open_new_table(given, names, options, trained.encoding)
        if table and table.header_row == 0:
            _name_as_in_training(table, form)
        return table

    def _form(self) -> TableForm | None:
        """Return how the training table became features, or None if there was no table.

        Models of earlier formats kept only the names of their columns.
        """
        names = self.feature_names
        return self.table or (TableForm.of_numbers(names) if names else None)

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
        """Check an array of samples, and return it in the shape and the units of training."""
        array = _numbers(inputs)
        values = self._laid_out(array, isinstance(inputs, Tensor))
        with np.errstate(over="ignore"):
            values = np.array(values - self.offsets if self.offsets else values, np.float32)
        finite = np.isfinite(values).reshape(len(values), -1).all(1)
        if not finite.all():
            raise DataError(f"Input {finite.argmin()} holds a value that is NaN or infinite.")
        if self.framing.levels and array.dtype != np.uint8:  # the training files had over 8 bits
            return torch.from_numpy(to_8_bits(values, self.framing.levels)) / 255
        tensor = torch.from_numpy(values)
        return tensor.round() / 255 if self._holds_levels(array) else tensor

    def _laid_out(self, array: np.ndarray, is_tensor: bool) -> np.ndarray:
        """Return one sample or many as an array of shape (N, *shape)."""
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
        """Return whether the pixels run from 0 to 255, and so must be scaled to [0, 1]."""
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


def _name_as_in_training(table: Table, form: TableForm) -> None:
    """Give a table that has no header the training table's column names.

    It may have all those columns, all but the label, or only the features.
    """
    features, label = [c.name for c in form.columns], name_key(form.options.label_column or "label")
    unlabelled = [name for name in form.names if name_key(name) != label]
    layouts = {len(names): names for names in (features, unlabelled, list(form.names)) if names}
    if len(table.names) not in layouts:
        counts = " or ".join(map(str, sorted(layouts)))
        raise DataError(f"{table.name} has {len(table.names)} columns, but needs {counts}.")
    table.rename(dict(zip(table.names, layouts[len(table.names)], strict=True)))


def warn_caller(message: str) -> None:
    """Give a `DataNote` warning at the user's own line of code.

    Python shows a warning only once for each line, so one at a line of hnnlib would not repeat.
    """
    package, frames = str(Path(__file__).parents[2]), traceback.extract_stack()
    inside = (n for n, frame in enumerate(frames) if frame.filename.startswith(package + os.sep))
    warnings.warn(message, DataNote, stacklevel=len(frames) - next(inside) + 1)


def is_npz(inputs: Any) -> bool:
    return isinstance(inputs, str | os.PathLike) and Path(inputs).suffix.lower() == ".npz"


def _is_text_array(inputs: Any) -> bool:
    kind = getattr(getattr(inputs, "dtype", None), "kind", None)
    return kind in ("U", "O") and inputs.ndim == 1


def _pictures(item: Picture) -> Sequence[Picture]:
    if isinstance(item, Image.Image):
        return [item]
    path = Path(item).expanduser()
    if not path.is_dir():
        return [path]
    images, others = scan_images(path)
    if not images:
        raise DataError(f"The folder {path} holds no images.")
    if others:
        names = some_of([Path(file).name for file in others])
        warn_caller(f"These files are not images, and were left out: {names}.")
    return list(map(Path, images))


def _numbers(inputs: Any) -> np.ndarray:
    def plain(item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        return (item.float() if item.dtype == torch.bfloat16 else item).numpy(force=True)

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
