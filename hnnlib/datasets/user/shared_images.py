"""Keeping the images that a user tests on out of the splits that a model learns from."""

import hashlib
from dataclasses import replace
from pathlib import Path

import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.user.reading import some_of
from hnnlib.errors import DataError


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
    if lost := [name for name, count in zip(data.classes, counts, strict=True) if not count]:
        raise DataError(
            f"Every training image of {some_of(lost)} is in the validation or test split too, so "
            "its accuracy would say nothing. Give each split images of its own, or give no splits."
        )
    return data


def _keeping(data: Data, name: str, kept: torch.Tensor) -> Data:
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
