"""Images that are streamed from their files, a batch at a time."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import get_worker_info

from hnnlib.datasets.data import LazyImages
from hnnlib.datasets.image_decoding import open_rgb, to_rgb
from hnnlib.datasets.image_listing import list_images
from hnnlib.errors import DataError

__all__ = ["ImageFiles", "decode_image", "files_fingerprint", "list_images"]

_THREADS = min(4, os.cpu_count() or 1)
_FILES_IN_FLIGHT = 256
_WIDEST_CROP = 4 / 3
#: A JPEG is decoded to no less than this many times the pixels a side that are kept of it.
_DRAFT_MARGIN = 2

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Framing:
    """How a pretrained network wants its images cut. The defaults suit any other network."""

    #: The centre crop's share of the short side or, with `squash`, of each side.
    share: float | None = None
    squash: bool = False
    interpolation: str = "bilinear"


USUAL = Framing()


class ImageFiles(LazyImages):
    """RGB images of `size` x `size`, of which only the paths stay in memory.

    With `jitter`, random reads also scale brightness, contrast and saturation by factors in
    1 ± `jitter`.
    """

    def __init__(self, paths: Sequence[Path | str], size: int, *, jitter: float = 0.0) -> None:
        self.paths = np.array([os.fspath(path) for path in paths], dtype=object)
        self.size, self.jitter, self.framing = size, jitter, USUAL
        self._fingerprint: str | None = None
        self._draws: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.paths), 3, self.size, self.size

    def __getitem__(self, indices: Tensor) -> Self:
        selection = copy(self)
        selection.paths = self.paths[indices.cpu().numpy()]
        selection._fingerprint = None
        return selection

    def read(self, indices: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.drawn(indices, generator).decode()

    def drawn(self, indices: Tensor, generator: torch.Generator | None) -> Self:
        """A selection with its random draws, so that it decodes alike in any thread or process."""
        selection = self[indices]
        if generator is not None:
            draws = torch.rand(len(selection), 8, generator=generator, device=generator.device)
            selection._draws = draws.numpy(force=True)
        return selection

    def decode(self) -> Tensor:
        batch = torch.empty(self.shape, dtype=torch.uint8)
        mapped = map if get_worker_info() else _in_threads
        for row, image in enumerate(mapped(self._image, range(len(self)))):
            batch[row] = image
        return batch

    def fingerprint(self) -> str:
        if self._fingerprint is None:
            self._fingerprint = files_fingerprint(self.paths)
        return self._fingerprint

    def check(self, *, report: int = 10) -> None:
        """Decode every file once, and name the first `report` unreadable ones in one error."""
        problems = list(islice(filter(None, _in_threads(_problem, self.paths)), report + 1))
        if problems:
            more = ["More images are unreadable."] if len(problems) > report else []
            raise DataError("\n".join(problems[:report] + more))

    def _image(self, row: int) -> Tensor:
        """The centre crop or, from uniform draws in [0, 1), a random crop, flip and colours."""
        if self._draws is None:
            return decode_image(self.paths[row], self.size, self.framing)
        from torchvision.transforms.v2 import functional as v2  # slow to import

        area, aspect, left, top, flip, *colours = self._draws[row].tolist()
        _, least_area = _crop_rule(self.size)
        scale = math.sqrt(least_area + (1 - least_area) * area)
        aspect = _WIDEST_CROP ** (2 * aspect - 1)
        side = math.ceil(_DRAFT_MARGIN * _WIDEST_CROP * self.size / scale)
        image = open_rgb(self.paths[row], side)
        # A share of the largest box of this aspect always fits, so no draw is ever rejected.
        width = scale * min(image.width, image.height * aspect)
        image = _crop(image, (width, width / aspect), (left, top), self.size, self.framing)
        if flip < 0.5:
            image = v2.horizontal_flip(image)
        if self.jitter:
            jitters = v2.adjust_brightness, v2.adjust_contrast, v2.adjust_saturation
            for adjust, draw in zip(jitters, colours, strict=True):
                image = adjust(image, 1 + self.jitter * (2 * draw - 1))
        return v2.pil_to_tensor(image)


def decode_image(source: Path | str | Image.Image, size: int, framing: Framing = USUAL) -> Tensor:
    """The centre of a file or a PIL image, as uint8 RGB of shape (3, size, size).

    >>> decode_image(Image.new("L", (40, 30), 7), 2)[0].tolist()
    [[7, 7], [7, 7]]
    """
    share = framing.share or _crop_rule(size)[0]
    if isinstance(source, Image.Image):
        image = to_rgb(source)
    else:
        image = open_rgb(source, math.ceil(_DRAFT_MARGIN * size / share))
    if image.size != (size, size):
        width, height = image.size if framing.squash else [min(image.size)] * 2
        image = _crop(image, (share * width, share * height), (0.5, 0.5), size, framing)
    return torch.from_numpy(np.asarray(image).transpose(2, 0, 1).copy())


def files_fingerprint(paths: Iterable[Path | str]) -> str:
    """A hash of the files' bytes and order, and not of their names or dates."""
    digest = hashlib.sha256()
    for file_digest in _in_threads(_file_digest, paths):
        digest.update(file_digest)
    return digest.hexdigest()


def _crop_rule(size: int) -> tuple[float, float]:
    """The share of the short side in a centre crop, and the least area of a random one."""
    if size <= 64:
        return 1.0, 0.7
    if size < 128:
        return 84 / 92, 0.35
    return 224 / 256, 0.08


def _crop(
    image: Image.Image, extent: Sequence[float], at: Sequence[float], size: int, framing: Framing
) -> Image.Image:
    """Resize a box of the given extent, which `at` in [0, 1]² slides across the image."""
    left, top = (max(0, image.size[i] - extent[i]) * at[i] for i in (0, 1))
    box = left, top, min(left + extent[0], image.width), min(top + extent[1], image.height)
    return image.resize((size, size), Image.Resampling[framing.interpolation.upper()], box)


def _problem(path: str) -> str | None:
    try:
        open_rgb(path, 1)
    except DataError as error:
        return str(error)
    return None


def _file_digest(path: Path | str) -> bytes:
    try:
        if not Path(path).is_file():  # opening a named pipe would wait for ever
            raise DataError(f"{path} does not exist, or is not a file.")
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def _in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Map in order, a chunk at a time, because a pool queues all that it is given at once."""
    remaining = iter(items)
    with ThreadPoolExecutor(_THREADS) as pool:
        while chunk := list(islice(remaining, _FILES_IN_FLIGHT)):
            yield from pool.map(function, chunk)
