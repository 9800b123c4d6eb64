"""Decoding an image file of any usual kind to upright 8-bit RGB.

A *deep* image has more than 8 bits a value: 16, 32 or floating-point. All the deep images of a data
set are taken to 8 bits by one scale, its `Levels`, so that their brightness stays comparable.
"""

import re
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from hnnlib.datasets.files import UNREADABLE_SUFFIXES, in_threads, suffix_of
from hnnlib.errors import DataError, MissingDataError

#: The largest image that is read, which takes about a gigabyte. A JPEG may be larger, since it can
#: be decoded at a reduced size.
MAX_PIXELS = 64_000_000
#: An error names at most this many unreadable images.
_ERRORS_SHOWN = 10
# Only these formats are opened. Pillow recognises a file by its content, not its suffix, and would
# hand PostScript to an outside interpreter.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "TGA")
#: How to turn an image upright, for each value of its EXIF orientation tag.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)

_Result = TypeVar("_Result")

#: The values that become black and white.
Levels = tuple[float, float]


def open_rgb(path: Path | str, min_side: int, levels: Levels | None = None) -> Image.Image:
    """Decode the file's first frame. A JPEG may be reduced, to no less than `min_side` a side."""
    with opened(path, min_side) as image:
        return to_rgb(image, levels)


@contextmanager
def opened(path: Path | str, min_side: int) -> Iterator[Image.Image]:
    """Open an image, and read only its header.

    Any decoding error inside the `with` block becomes a DataError that names the file.
    """
    try:
        if not Path(path).is_file():
            raise MissingDataError(f"The image {path} does not exist, or is not a file.")
        if suffix_of(str(path)) in UNREADABLE_SUFFIXES:
            raise UnidentifiedImageError
        with Image.open(path, formats=_formats()) as image:
            if image.format not in ("JPEG", "MPO") and image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (min_side, min_side))
            yield image
        return
    except MissingDataError:
        raise
    except UnidentifiedImageError:
        empty = Path(path).stat().st_size == 0
        cause = (
            "the file is empty" if empty else "it is damaged, or needs converting to PNG or JPEG"
        )
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        cause = (
            f"it is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels for a JPEG, or "
            f"{MAX_PIXELS:,} for other formats. Scale it down"
        )
    except MemoryError:
        cause = "there is not enough memory for it. Scale it down"
    except DECODER_ERRORS as error:
        cause = str(error).rstrip(".")
    raise DataError(f"Cannot read the image {path}: {cause}.")


def read_each(read: Callable[[str], _Result], paths: Sequence[str]) -> list[_Result]:
    """Return `read(path)` for every image, or raise one DataError that names the unreadable."""
    # The headers are read first, so that a fault in one is reported without a long wait.
    for action in (_read_header, read):
        results: list[Any] = []
        problems: list[DataError | str] = []
        for result in in_threads(partial(_attempt, action), paths):
            (problems if isinstance(result, DataError) else results).append(result)
            if len(problems) > _ERRORS_SHOWN:
                problems[-1] = "More images are unreadable."
                break
        if problems:
            raise DataError("\n".join(map(str, problems)))
    return results


def _read_header(path: str) -> None:
    with opened(path, 1):
        return


def _attempt(read: Callable[[str], Any], path: str) -> Any:
    try:
        return read(path)
    except DataError as error:
        # The traceback's frames would keep the image in memory.
        return error.with_traceback(None)


def to_rgb(image: Image.Image, levels: Levels | None = None) -> Image.Image:
    """Return an RGB copy, turned as its EXIF tag says, with transparent parts on white."""
    deep = deep_pixels(image, colour=levels is not None)
    image.load()
    turn = None
    # Unlike ImageOps.exif_transpose, this survives the malformed tags that some cameras write.
    with suppress(*DECODER_ERRORS, TypeError):
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if deep is not None:
        original, image = image, Image.fromarray(to_8_bits(deep, levels))
        if original.mode == "RGBA":
            image.putalpha(original.getchannel("A"))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def is_deep(image: Image.Image) -> bool:
    """Return whether Pillow holds the image in more than 8 bits. It does so only for grey ones."""
    return image.mode == "F" or image.mode.startswith("I")


def deep_pixels(image: Any, colour: bool = True) -> np.ndarray | None:
    """Return the values of a deep image, or None for an 8-bit one.

    A 16-bit RGB file counts as deep only with `colour`, and only if it has not been loaded yet.
    """
    if is_deep(image):
        return np.asarray(image)
    file, tiles = getattr(image, "filename", ""), getattr(image, "tile", None)
    if not (colour and file and tiles and re.search("RGB[AX]?;16[BLN]", str(tiles[0][3]))):
        return None
    # Pillow keeps only the high byte of each value. So the file is decoded a second time with the
    # byte order swapped, which gives the low byte.
    with Image.open(file) as low:
        low.tile = [tile._replace(args=_other_order(tile.args)) for tile in tiles]
        return (np.asarray(image).astype(np.uint16) << 8 | np.asarray(low))[..., :3]


def _other_order(args: Any) -> Any:
    if not isinstance(args, str):
        return _other_order(args[0]), *args[1:]
    order = sys.byteorder[0].upper() if args[-1] == "N" else args[-1]
    return args[:-1] + ("B" if order == "L" else "L")


def trimmed_range(pixels: np.ndarray) -> Levels:
    """Return the least and greatest finite values of an image, without its outliers.

    At each end, one pixel in 10,000 is ignored, and at least one.

    >>> trimmed_range(np.array([[0, 7, 8], [9, 65535, np.nan]]))
    (7.0, 9.0)
    """
    values = pixels[np.isfinite(pixels)]
    if not values.size:
        raise DataError("all its pixels are NaN or infinite")
    strays = min(max(values.size // 10_000, pixels[0, 0].size), (values.size - 1) // 2)
    values.partition([strays, -1 - strays])
    return float(values[strays]), float(values[-1 - strays])


def common_levels(ranges: Sequence[Levels]) -> Levels:
    """Return a scale that covers the images' ranges, but for the most extreme 1% at each end."""
    (lows, highs), strays = np.sort(ranges, axis=0).T, len(ranges) // 100
    low, high = float(lows[strays]), float(highs[-1 - strays])
    # A constant background becomes mid-grey, so that both bright and dark spots show.
    if low == high:
        return low - abs(low), high + (abs(low) or 1)
    black = low - (high - low) / 10  # so that the darkest image is not all zeros
    return max(black, 0.0) if low >= 0 else black, high


def to_8_bits(pixels: np.ndarray, levels: Levels | None) -> np.ndarray:
    """Return the pixels as uint8. NaN becomes black, and values beyond the scale are clipped."""
    black, white = levels or _usual_levels(pixels)
    with np.errstate(over="ignore"):
        scaled = (pixels.astype(np.float32) - black) * (255 / (white - black or 1))
    return np.nan_to_num(scaled.round().clip(0, 255)).astype(np.uint8)


def _usual_levels(pixels: np.ndarray) -> Levels:
    """Return a scale for a deep image that has none from a data set.

    Pillow's own conversion would clip most of such an image to white.
    """
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise DataError("some pixels are NaN or infinite")
    whites = (1, 255, 65535) if pixels.dtype.kind == "f" else (65535,)
    return next(((0, white) for white in whites if low >= 0 and high <= white), (low, high))
