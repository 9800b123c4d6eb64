"""Images that are streamed from their files, a batch at a time."""

import math
import os
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import get_worker_info

from hnnlib.datasets.files import files_fingerprint, in_threads, list_images
from hnnlib.datasets.image_decoding import Levels, open_rgb, read_each, to_rgb

__all__ = ["ImageFiles", "decode_image", "list_images"]

_WIDEST_CROP = 4 / 3
#: A JPEG is decoded at a reduced size, but at no less than this many times the resolution needed.
_DRAFT_MARGIN = 2


@dataclass(frozen=True)
class Framing:
    """How an image file is cropped, resized and scaled to become an input.

    A pretrained network asks for its own crop. The defaults suit all other networks.
    """

    #: The centre crop's share of the short side or, with `squash`, of each side.
    share: float | None = None
    squash: bool = False
    interpolation: str = "bilinear"
    #: The data set's scale for deep images. It is kept out of the repr, which is part of the
    #: feature cache's keys.
    levels: Levels | None = field(default=None, repr=False)


USUAL = Framing()


class ImageFiles:
    """Image files that stay on disk, and are read as RGB images of `size` × `size`.

    Indexing selects images without reading them. With `jitter`, a random read also scales
    brightness, contrast and saturation by factors in 1 ± `jitter`.
    """

    def __init__(self, paths: Sequence[Path | str], size: int, *, jitter: float = 0.0) -> None:
        self.paths = np.array([os.fspath(path) for path in paths], dtype=object)
        self.size, self.jitter, self.framing = size, jitter, USUAL
        #: Whether random reads mirror half of the images.
        self.mirror = True
        #: A `Seal` for each of a user's files, which every read of it verifies.
        self.seals: np.ndarray | None = None
        #: A hash of the pixels of each of a user's files. A copy in another format has the same
        #: one.
        self.pixel_hashes: np.ndarray | None = None
        self._fingerprint: str | None = None
        self._draws: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.paths), 3, self.size, self.size

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, indices: Tensor) -> Self:
        selection, rows = copy(self), indices.cpu().numpy()
        selection.paths = self.paths[rows]
        selection.seals = None if self.seals is None else self.seals[rows]
        selection.pixel_hashes = None if self.pixel_hashes is None else self.pixel_hashes[rows]
        selection._fingerprint = None
        return selection

    def read(self, indices: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Decode images to uint8: centre crops or, given a generator, random crops and flips."""
        return self.drawn(indices, generator).decode()

    def drawn(self, indices: Tensor, generator: torch.Generator | None) -> Self:
        """Select images, and draw their random augmentation now if a generator is given.

        `decode` then gives the same pixels in any thread or process.
        """
        selection = self[indices]
        if generator is not None:
            draws = torch.rand(len(selection), 8, generator=generator, device=generator.device)
            selection._draws = draws.numpy(force=True)
        return selection

    def decode(self) -> Tensor:
        batch = torch.empty(self.shape, dtype=torch.uint8)
        mapped = map if get_worker_info() else in_threads
        try:
            for row, image in enumerate(mapped(self._image, range(len(self)))):
                batch[row] = image
        # This runs after an error too, since a change may be why a file has become unreadable.
        finally:
            self.verify()
        return batch

    def fingerprint(self) -> str:
        """Return a hash that changes when any image does, or their order or scale."""
        if self._fingerprint is None:
            self._fingerprint = files_fingerprint(self.paths, self.seals)
        return f"{self._fingerprint}{self.framing.levels or ''}"

    def verify(self) -> None:
        """Raise DataError if a file has changed since it was first read."""
        for row, seal in enumerate(() if self.seals is None else self.seals):
            seal.verify(self.paths[row])

    def check(self) -> None:
        """Decode every file once, and raise one DataError that names the unreadable ones."""
        read_each(lambda p: open_rgb(p, 1, self.framing.levels).size, self.paths.tolist())

    def _image(self, row: int) -> Tensor:
        """Decode one image: its centre crop, or the crop, flip and colours that were drawn."""
        if self._draws is None:
            return decode_image(self.paths[row], self.size, self.framing)
        from torchvision.transforms.v2 import functional as v2  # slow to import

        area, aspect, left, top, flip, *colours = self._draws[row].tolist()
        _, least_area = _crop_rule(self.size)
        scale = math.sqrt(least_area + (1 - least_area) * area)
        aspect = _WIDEST_CROP ** (2 * aspect - 1)
        side = math.ceil(_DRAFT_MARGIN * _WIDEST_CROP * self.size / scale)
        image = open_rgb(self.paths[row], side, self.framing.levels)
        # The crop is a share of the largest box with this aspect ratio. So it always fits, and no
        # draw has to be rejected.
        width = scale * min(image.width, image.height * aspect)
        image = _crop(image, (width, width / aspect), (left, top), self.size, self.framing)
        if self.mirror and flip < 0.5:
            image = v2.horizontal_flip(image)
        if self.jitter:
            jitters = v2.adjust_brightness, v2.adjust_contrast, v2.adjust_saturation
            for adjust, draw in zip(jitters, colours, strict=True):
                image = adjust(image, 1 + self.jitter * (2 * draw - 1))
        return v2.pil_to_tensor(image)


def decode_image(source: Path | str | Image.Image, size: int, framing: Framing = USUAL) -> Tensor:
    """Return the centre of a file or a PIL image, as uint8 RGB of shape (3, size, size).

    >>> decode_image(Image.new("L", (40, 30), 7), 2)[0].tolist()
    [[7, 7], [7, 7]]
    """
    share = framing.share or _crop_rule(size)[0]
    if isinstance(source, Image.Image):
        image = to_rgb(source, framing.levels)
    else:
        image = open_rgb(source, math.ceil(_DRAFT_MARGIN * size / share), framing.levels)
    if image.size != (size, size):
        width, height = image.size if framing.squash else [min(image.size)] * 2
        image = _crop(image, (share * width, share * height), (0.5, 0.5), size, framing)
    return torch.from_numpy(np.asarray(image).transpose(2, 0, 1).copy())


def _crop_rule(size: int) -> tuple[float, float]:
    """Return a centre crop's share of the short side, and a random crop's least share of area."""
    if size <= 64:
        return 1.0, 0.7
    if size < 128:
        return 84 / 92, 0.35
    return 224 / 256, 0.08


def _crop(
    image: Image.Image, extent: Sequence[float], at: Sequence[float], size: int, framing: Framing
) -> Image.Image:
    """Cut out a box whose width and height are `extent`, and resize it to `size` × `size`.

    `at` places the box, from (0, 0) at the top left to (1, 1) at the bottom right.
    """
    left, top = (max(0, image.size[i] - extent[i]) * at[i] for i in (0, 1))
    box = left, top, min(left + extent[0], image.width), min(top + extent[1], image.height)
    return image.resize((size, size), Image.Resampling[framing.interpolation.upper()], box)
