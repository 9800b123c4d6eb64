"""`Data`, the form that every data set takes once it is loaded, and its parts."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.types import Device

from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.request import TableOptions
from hnnlib.errors import DataError


@dataclass(frozen=True)
class Split:
    """One split of a data set: its inputs, and int64 labels that index `Data.classes`.

    Inputs are float32 vectors (N, D), images (N, C, H, W), or image files that stay on disk until
    they are read. Images in memory are uint8, or float32 in the units that they came in.
    """

    inputs: Tensor | ImageFiles
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Tensor) -> "Split":
        """Return the split of just these samples. No image file is read."""
        return Split(self.inputs[indices], self.labels[indices])

    def read(
        self, indices: Tensor, generator: torch.Generator | None = None, device: Device = None
    ) -> Tensor:
        """Return these samples as float32 on the device, with uint8 pixels scaled to [0, 1].

        With a generator, image files are cropped and flipped at random.
        """
        if isinstance(self.inputs, ImageFiles):
            return as_inputs(self.inputs.read(indices, generator), device)
        return as_inputs(self.inputs[send(indices, self.inputs.device)], device)

    def class_counts(self, num_classes: int) -> Tensor:
        return torch.bincount(self.labels, minlength=num_classes)

    def inputs_fingerprint(self) -> str:
        if isinstance(self.inputs, ImageFiles):
            return self.inputs.fingerprint()
        return tensor_fingerprint(self.inputs)


@dataclass(frozen=True)
class Column:
    """How one column of a table becomes features: a number, or a one-hot category."""

    name: str
    #: The values of a category, or None for a column of numbers. The value "" stands for a gap,
    #: which is a cell with nothing in it.
    values: tuple[str, ...] | None = None
    #: The number that replaces a gap.
    fill: float | None = None
    #: The unit that the numbers are written with, such as "%" or "$".
    unit: str = ""
    #: The decimal mark of a column with a unit, which may differ from the rest of the table's.
    mark: str | None = None

    def gaps(self, cells: np.ndarray) -> np.ndarray:
        """Return which cells are gaps. `cells` holds numbers, or indices into `values`."""
        return (
            cells == self.values.index("") if self.values and "" in self.values else np.isnan(cells)
        )


@dataclass(frozen=True)
class TableForm:
    """How a table's cells become features. A saved model keeps it, to read new tables alike."""

    columns: tuple[Column, ...]
    #: The decimal mark, if the training table's numbers held commas. It decides how to read "1,234"
    #: in a new table whose own cells do not show the mark.
    mark: str | None = None
    #: The names of all the training table's columns. A new file with no header gets them.
    names: tuple[str, ...] = ()
    #: The settings that the training table was read with.
    options: TableOptions = field(default_factory=TableOptions)

    @classmethod
    def of_numbers(cls, names: Sequence[str]) -> Self:
        """Return the form of a table whose columns are all plain numbers."""
        return cls(tuple(map(Column, names)))

    @property
    def feature_names(self) -> tuple[str, ...]:
        names = (
            [c.name] if c.values is None else [f"{c.name}={value}" for value in c.values]
            for c in self.columns
        )
        return tuple(name for group in names for name in group)


@dataclass(frozen=True)
class Data:
    """A labelled data set. `val` is None if it has no validation split."""

    train: Split
    val: Split | None
    test: Split
    classes: tuple[str, ...]
    #: Whether a mirrored image keeps its label.
    mirror: bool = True
    #: Column names, for vectors that came from a table.
    feature_names: tuple[str, ...] | None = None
    #: Further splits that only some objectives read, such as a trusted "clean" set.
    extra: dict[str, Split] = field(default_factory=dict)
    #: Sentences that tell the user what was left out of the data, or changed in it.
    notes: tuple[str, ...] = ()
    #: The classes that few-shot learning keeps for "val" and for "test", if the source says.
    held_out_classes: dict[str, frozenset[str]] = field(default_factory=dict)
    #: Each class's training samples before validation is held out and labels are corrupted.
    class_sizes: Tensor | None = None
    #: What became of each column of a table, in a few words.
    columns: dict[str, str] = field(default_factory=dict)
    #: How a table's cells became the features.
    table: TableForm | None = None
    #: What was subtracted from each feature, if any lay too far from 0 for float32.
    offsets: tuple[float, ...] | None = None
    #: A hash of a user's files or DataFrame. It does not change when the files are moved.
    fingerprint: str = ""
    #: Text that is added to the fingerprint if an earlier release read the same files differently.
    #: The run then gets a new id, and is not served the old record.
    revision: str = ""
    #: A number for each training sample. Copies of a sample have the same number, so that a split
    #: can keep them together. It is None for built-in data sets.
    copies: Tensor | None = None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.train.inputs.shape[1:])

    @property
    def is_images(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def validation(self) -> Split:
        """The validation split. It raises DataError if there is none."""
        if self.val is None:
            raise DataError("This run learns from validation data, so it needs val_fraction > 0.")
        return self.val

    def converted(self, convert: Callable[[Split], Split]) -> Self:
        """Return the data with `convert` applied to every split."""
        train, val, test = convert(self.train), self.val and convert(self.val), convert(self.test)
        extra = {name: convert(split) for name, split in self.extra.items()}
        return replace(self, train=train, val=val, test=test, extra=extra)


def send(tensor: Tensor, device: Device) -> Tensor:
    """Return `tensor.to(device)`. A copy to a GPU uses pinned memory, so the CPU need not wait."""
    if device is not None and torch.device(device).type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def as_inputs(batch: Tensor, device: Device) -> Tensor:
    """Send a batch to the device, and there scale uint8 pixels to [0, 1]."""
    sent = send(batch, device)
    # The divisor is a tensor. Given a plain number, CUDA would multiply by its reciprocal, which
    # rounds differently from the CPU's division.
    return sent / sent.new_full((), 255) if sent.dtype == torch.uint8 else sent


def tensor_fingerprint(*tensors: Tensor) -> str:
    """Return a hash of the tensors' shapes, types and values."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()
