"""Turning an image file of any usual kind into upright 8-bit RGB."""

import struct
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from hnnlib.datasets.image_listing import UNREADABLE_SUFFIXES, suffix_of
from hnnlib.errors import DataError, MissingDataError

# Pillow goes by content, not by suffix, and would hand PostScript to an outside interpreter.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "TGA")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)


def open_rgb(path: Path | str, min_side: int) -> Image.Image:
    """Decode the file's first frame. A JPEG may come smaller, down to `min_side` pixels a side."""
    try:
        if not Path(path).is_file():
            raise MissingDataError(f"The image {path} does not exist, or is not a file.")
        if suffix_of(str(path)) in UNREADABLE_SUFFIXES:
            raise UnidentifiedImageError
        with Image.open(path, formats=_formats()) as image:
            image.draft(None, (min_side, min_side))
            return to_rgb(image)
    except MissingDataError:
        raise
    except UnidentifiedImageError:
        empty = Path(path).stat().st_size == 0
        cause = (
            "the file is empty" if empty else "it is damaged, or needs converting to PNG or JPEG"
        )
    except Image.DecompressionBombError:
        cause = f"it is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    except _DECODER_ERRORS as error:
        cause = str(error).rstrip(".")
    raise DataError(f"Cannot read the image {path}: {cause}.")


def to_rgb(image: Image.Image) -> Image.Image:
    """An RGB copy, turned as its EXIF tag says, with transparent parts on white."""
    image.load()
    turn = None
    # Unlike ImageOps.exif_transpose, this survives the malformed tags that some cameras write.
    with suppress(*_DECODER_ERRORS, TypeError):
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_8_bits(np.asarray(image))
    elif image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _to_8_bits(pixels: np.ndarray) -> Image.Image:
    """Scale deep grey images, which Pillow's own conversion would clip to white."""
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise DataError("some pixels are NaN or infinite")
    usual_whites = (1, 255, 65535) if pixels.dtype.kind == "f" else (65535,)
    white = next((white for white in usual_whites if low >= 0 and high <= white), None)
    black, span = (low, high - low or 1) if white is None else (0, white)
    scaled = (pixels.astype(np.float32) - black) * (255 / span)
    return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)
