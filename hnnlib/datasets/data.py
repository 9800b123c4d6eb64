"""The form that every data set takes once it is loaded."""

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
    """Inputs with int64 labels that index `Data.classes`.

    Inputs are float32 vectors (N, D) or images (N, C, H, W). Images are uint8, or float32 in the
    units that they came in.
    """

    inputs: Tensor | ImageFiles
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Tensor) -> "Split":
        return Split(self.inputs[indices], self.labels[indices])

    def read(
        self, indices: Tensor, generator: torch.Generator | None = None, device: Device = None
    ) -> Tensor:
        """Float32 inputs, with uint8 pixels scaled to [0, 1]."""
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
    name: str
    #: A category's values, each of which is a feature of 0 or 1. "" is a gap. Numbers have none.
    values: tuple[str, ...] | None = None
    #: The number that stands in for a gap.
    fill: float | None = None
    #: What the numbers are written with, such as "%" or "$".
    unit: str = ""
    #: Their decimal mark, which a column with a unit need not share with its table.
    mark: str | None = None

    def gaps(self, cells: np.ndarray) -> np.ndarray:
        """Return which cells are gaps, given numbers or places among `values`."""
        return (
            cells == self.values.index("") if self.values and "" in self.values else np.isnan(cells)
        )


@dataclass(frozen=True)
class TableForm:
    columns: tuple[Column, ...]
    #: The decimal mark, if the training table's numbers held commas. It settles a lone "1,234".
    mark: str | None = None
    #: All the training table's columns, for new files that have no header.
    names: tuple[str, ...] = ()
    #: The settings that the training table was read with.
    options: TableOptions = field(default_factory=TableOptions)

    @classmethod
    def of_numbers(cls, names: Sequence[str]) -> Self:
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
    """A labelled data set. A source with no validation split leaves `val` empty."""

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
    #: Rules that were applied to the data and that the user should know of.
    notes: tuple[str, ...] = ()
    #: The classes that few-shot learning keeps for "val" and for "test", if the source says.
    held_out_classes: dict[str, frozenset[str]] = field(default_factory=dict)
    #: Each class's training samples before validation is held out and labels are corrupted.
    class_sizes: Tensor | None = None
    #: What became of each column of a table, in a few words.
    columns: dict[str, str] = field(default_factory=dict)
    #: How a table's cells became the features.
    table: TableForm | None = None
    #: What was taken from each feature, if one lay too far from 0 for float32.
    offsets: tuple[float, ...] | None = None
    #: A hash of a user's files or DataFrame, wherever they lie.
    fingerprint: str = ""
    #: Part of a run's name, if an earlier release read the same files differently.
    revision: str = ""
    #: A number for each training sample, which its copies share. Built-in data sets have none.
    copies: Tensor | None = None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.train.inputs.shape[1:])

    @property
    def is_images(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def validation(self) -> Split:
        if self.val is None:
            raise DataError("This run learns from validation data, so it needs val_fraction > 0.")
        return self.val

    def converted(self, convert: Callable[[Split], Split]) -> Self:
        train, val, test = convert(self.train), self.val and convert(self.val), convert(self.test)
        extra = {name: convert(split) for name, split in self.extra.items()}
        return replace(self, train=train, val=val, test=test, extra=extra)


def send(tensor: Tensor, device: Device) -> Tensor:
    """`tensor.to(device)`, but through pinned memory, which a GPU copies without stopping us."""
    if device is not None and torch.device(device).type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def as_inputs(batch: Tensor, device: Device) -> Tensor:
    """Pixels are sent as bytes, and scaled to [0, 1] on the device."""
    sent = send(batch, device)
    # CUDA would multiply by a number's reciprocal, which rounds unlike the CPU's division.
    return sent / sent.new_full((), 255) if sent.dtype == torch.uint8 else sent


def tensor_fingerprint(*tensors: Tensor) -> str:
    """A hash of the tensors' shapes, types and values."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()
