"""Turning an image file of any usual kind into upright 8-bit RGB."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from PIL import ExifTags, Image, UnidentifiedImageError

from hnnlib.datasets.file_contents import in_threads
from hnnlib.datasets.image_levels import Levels, deep_pixels, to_8_bits
from hnnlib.datasets.image_listing import UNREADABLE_SUFFIXES, suffix_of
from hnnlib.errors import DataError, MissingDataError

#: Such an image takes about a gigabyte to read. A JPEG can be decoded smaller, so it may be larger.
MAX_PIXELS = 64_000_000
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
DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)

_Result = TypeVar("_Result")


def open_rgb(path: Path | str, min_side: int, levels: Levels | None = None) -> Image.Image:
    """Decode the file's first frame. A JPEG may come smaller, down to `min_side` pixels a side."""
    with opened(path, min_side) as image:
        return to_rgb(image, levels)


@contextmanager
def opened(path: Path | str, min_side: int) -> Iterator[Image.Image]:
    """The image with only its header read. Whatever fails in the block is blamed on the file."""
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


def read_each(
    read: Callable[[str], _Result], paths: Sequence[str], report: int = 10
) -> list[_Result]:
    """`read` every image, or name the first `report` unreadable ones in one error."""
    for action in (_read_header, read):  # so that what a header shows is refused quickly
        results: list[Any] = []
        problems: list[DataError | str] = []
        for result in in_threads(partial(_attempt, action), paths):
            (problems if isinstance(result, DataError) else results).append(result)
            if len(problems) > report:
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
        return error.with_traceback(None)  # whose frames hold the image


def to_rgb(image: Image.Image, levels: Levels | None = None) -> Image.Image:
    """An RGB copy, turned as its EXIF tag says, with transparent parts on white."""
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
