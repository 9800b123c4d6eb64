"""Reading each of a user's image files once before training, to hash it and to check it."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hnnlib.datasets.data import Data
from hnnlib.datasets.files import Seal
from hnnlib.datasets.image_decoding import (
    Levels,
    common_levels,
    deep_pixels,
    opened,
    read_each,
    to_8_bits,
    to_rgb,
    trimmed_range,
)
from hnnlib.datasets.images import Framing, ImageFiles
from hnnlib.datasets.user.reading import some_of
from hnnlib.errors import DataError

#: JPEGs are compared at no less than this many pixels a side.
_COMPARED_SIDE = 32


class _Seen(NamedTuple):
    """What one read of an image file has shown."""

    seal: Seal
    pixels_hash: bytes
    #: The range of a deep image's values, or None for an 8-bit image.
    deep_range: Levels | None
    #: Whether any pixel is NaN or infinite.
    has_gaps: bool


class _Sample(NamedTuple):
    name: str
    split: str
    label: int
    seen: _Seen


def look_at_all(paths: list[str]) -> dict[str, _Seen]:
    """Read every image, and return what was seen in each. Unreadable ones raise DataError."""
    return dict(zip(paths, read_each(_look_at, paths), strict=True))


def examined(data: Data, seen: dict[str, _Seen]) -> Data:
    """Give the data's image files their hashes and their scale, and add notes on what was seen.

    Data that has no image files is returned as it is.
    """
    splits = {"train": data.train, "val": data.val, "test": data.test}
    files = {n: s.inputs for n, s in splits.items() if s and isinstance(s.inputs, ImageFiles)}
    if not files:
        return data
    paths = [path for part in files.values() for path in part.paths]
    root = os.path.commonpath(paths)
    samples = [
        _Sample(os.path.relpath(path, root), name, label, seen[path])
        for name, part in files.items()
        for path, label in zip(part.paths, getattr(data, name).labels.tolist(), strict=True)
    ]
    ranges = [s.seen.deep_range for s in samples if s.split == "train" and s.seen.deep_range]
    levels = common_levels(ranges) if ranges else None
    for part in files.values():
        part.seals = np.array([seen[path].seal for path in part.paths])
        part.pixel_hashes = np.array([seen[path].pixels_hash for path in part.paths], object)
        part.framing = Framing(levels=levels)
    notes = (*data.notes, *_on_depth(samples, levels), *_on_copies(samples))
    return replace(data, notes=notes, revision=f"{data.revision}{levels or ''}")


def _look_at(path: str) -> _Seen:
    seal = Seal(path)
    with opened(path, _COMPARED_SIDE) as image:
        deep = deep_pixels(image)
        pixels = np.asarray(to_rgb(image)) if deep is None else deep
        digest = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()
        if deep is None:
            return _Seen(seal, digest, None, False)
        return _Seen(seal, digest, trimmed_range(deep), not np.isfinite(deep).all())


def _on_depth(samples: list[_Sample], levels: Levels | None) -> Iterator[str]:
    """Yield notes on the deep images, and raise DataError if they cannot share one scale."""
    deep = {sample.name: sample.seen.deep_range for sample in samples if sample.seen.deep_range}
    if deep and levels is None:
        raise DataError(
            "These images are of 16 bits or floats, unlike every training image, so their black "
            f"and white are unknown: {some_of(list(deep))}. Save all the images at one depth."
        )
    if levels is None:
        return
    yield (
        f"16-bit and floating-point images share one scale, taken from the training images: "
        f"{levels[0]:.6g} is black and {levels[1]:.6g} is white."
    )
    if levels[1] >= 128 and (faint := [name for name in deep if _is_fraction(*deep[name])]):
        raise DataError(
            f"These images lie between 0 and 1, where others reach {levels[1]:.6g}, so they would "
            f"be black: {some_of(faint)}. Save all the images in the same units."
        )
    ranges = np.array(list(deep.values()))
    lost = (np.ptp(ranges, axis=1) > 0) & (np.ptp(to_8_bits(ranges, levels), axis=1) == 0)
    if flat := [name for name, is_lost in zip(deep, lost, strict=True) if is_lost]:
        yield f"These images are too faint to show on that scale: {some_of(flat)}."
    if gapped := [sample.name for sample in samples if sample.seen.has_gaps]:
        yield f"NaN is read as black, and infinity as black or white, in: {some_of(gapped)}."


def _is_fraction(low: float, high: float) -> bool:
    """Return whether an image's values look like fractions of 1.

    A range of exactly 0 to 1 does not count, since it may be the whole numbers of a dark frame.
    """
    return 0 <= low < high <= 1 and high - low < 1


def _on_copies(samples: list[_Sample]) -> Iterator[str]:
    """Yield a note if the same image occurs in two classes."""
    first: dict[bytes, _Sample] = {}
    pairs = [(first.setdefault(sample.seen.pixels_hash, sample), sample) for sample in samples]
    if names := [f"{copy.name} = {one.name}" for one, copy in pairs if one.label != copy.label]:
        yield f"These images are equal, but in different classes: {some_of(names, 3)}."
