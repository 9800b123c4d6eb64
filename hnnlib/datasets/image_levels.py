"""Deep images, of 16 or 32 bits or of floats, and the one scale that takes a set to 8 bits."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from hnnlib.errors import DataError

#: The values that become black and white.
Levels = tuple[float, float]


def is_deep(image: Image.Image) -> bool:
    """Whether Pillow holds it in more than 8 bits, as it does only with grey images."""
    return image.mode == "F" or image.mode.startswith("I")


def deep_pixels(image: Any, colour: bool = True) -> np.ndarray | None:
    """The values of a deep grey image or, with `colour`, of a 16-bit RGB file not yet loaded."""
    if is_deep(image):
        return np.asarray(image)
    file, tiles = getattr(image, "filename", ""), getattr(image, "tile", None)
    if not (colour and file and tiles and re.search("RGB[AX]?;16[BLN]", str(tiles[0][3]))):
        return None
    # Pillow keeps each value's high byte. Told of the other byte order, it keeps the low one.
    with Image.open(file) as low:
        low.tile = [tile._replace(args=_other_order(tile.args)) for tile in tiles]
        return (np.asarray(image).astype(np.uint16) << 8 | np.asarray(low))[..., :3]


def _other_order(args: Any) -> Any:
    if not isinstance(args, str):
        return _other_order(args[0]), *args[1:]
    order = sys.byteorder[0].upper() if args[-1] == "N" else args[-1]
    return args[:-1] + ("B" if order == "L" else "L")


def trimmed_range(pixels: np.ndarray) -> Levels:
    """The least and greatest finite values, but for one pixel in 10,000, and at least one.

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
    """The scale that holds these images' ranges, but for a hundredth of them at each end."""
    (lows, highs), strays = np.sort(ranges, axis=0).T, len(ranges) // 100
    low, high = float(lows[strays]), float(highs[-1 - strays])
    if low == high:  # mid-grey, so that small spots of either kind still show
        return low - abs(low), high + (abs(low) or 1)
    black = low - (high - low) / 10  # so that the darkest image is not all zeros
    return max(black, 0.0) if low >= 0 else black, high


def to_8_bits(pixels: np.ndarray, levels: Levels | None) -> np.ndarray:
    """NaN becomes black, and values beyond the scale are clipped."""
    black, white = levels or _usual_levels(pixels)
    with np.errstate(over="ignore"):
        scaled = (pixels.astype(np.float32) - black) * (255 / (white - black or 1))
    return np.nan_to_num(scaled.round().clip(0, 255)).astype(np.uint8)


def _usual_levels(pixels: np.ndarray) -> Levels:
    """For an image with no data set's scale. Pillow's own conversion would clip it to white."""
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise DataError("some pixels are NaN or infinite")
    whites = (1, 255, 65535) if pixels.dtype.kind == "f" else (65535,)
    return next(((0, white) for white in whites if low >= 0 and high <= white), (low, high))
