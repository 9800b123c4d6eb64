"""The form that every data set takes once it is loaded."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor
from torch.types import Device

from hnnlib.datasets.table_form import TableForm
from hnnlib.errors import DataError


class LazyImages(ABC):
    """Images that stay on disk until a batch is read."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int, int]:
        """(images, channels, height, width), as `read` returns them."""

    @abstractmethod
    def __getitem__(self, indices: Tensor) -> Self:
        """Select images without reading them."""

    @abstractmethod
    def read(self, indices: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Decode to uint8: centre crops, or random crops and flips if given a generator."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash that changes when any image, or their order, does."""

    def __len__(self) -> int:
        return self.shape[0]


@dataclass(frozen=True)
class Split:
    """Inputs with int64 labels that index `Data.classes`.

    Inputs are float32 vectors (N, D) or images (N, C, H, W). Images are uint8, or float32 in the
    units that they came in.
    """

    inputs: Tensor | LazyImages
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Tensor) -> "Split":
        return Split(self.inputs[indices], self.labels[indices])

    def read(
        self, indices: Tensor, generator: torch.Generator | None = None, device: Device = None
    ) -> Tensor:
        """Float32 inputs, with uint8 pixels scaled to [0, 1]."""
        if isinstance(self.inputs, LazyImages):
            return as_inputs(self.inputs.read(indices, generator), device)
        return as_inputs(self.inputs[send(indices, self.inputs.device)], device)

    def class_counts(self, num_classes: int) -> Tensor:
        return torch.bincount(self.labels, minlength=num_classes)

    def inputs_fingerprint(self) -> str:
        if isinstance(self.inputs, LazyImages):
            return self.inputs.fingerprint()
        return tensor_fingerprint(self.inputs)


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
