"""Reading arrays of any usual type and layout as inputs and labels, and `.npz` files of them.

The arrays of a file are checked from their headers before any is unpacked.
"""

import lzma
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from hnnlib.datasets.files import composed
from hnnlib.datasets.user.cells import HUGE
from hnnlib.datasets.user.reading import Reading, Samples, some_of, split_named
from hnnlib.errors import DataError

_USUAL_CHANNELS = (1, 3, 4)

MAX_UNPACKED_BYTES = 16 * 2**30
#: A file that unpacks to more than `HARMLESS_BYTES`, and to more than `MAX_COMPRESSION` times its
#: own size, is refused. Real data does not compress so well.
MAX_COMPRESSION, HARMLESS_BYTES = 500, 2**28

_KINDS = {
    **dict.fromkeys(["x", "images", "features", "data"], "x"),
    **dict.fromkeys(["y", "labels", "label", "targets", "target"], "y"),
}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, TokenError),
    *(OSError, EOFError, ValueError, RuntimeError, SyntaxError),
)


def to_inputs(
    arrays: dict[str, np.ndarray], origin: str, notes: list[str]
) -> dict[str, np.ndarray]:
    """Return the arrays as float vectors (N, D), or as uint8 or float32 images (N, C, H, W).

    The type and the channel axis are chosen once, for all the splits together.
    """
    for name, array in arrays.items():
        _check_numbers(array, f"{origin}: {name}")
    if len({array.shape[1:] for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise DataError(f"{origin}: the splits' samples differ in shape: {shapes}.")
    shape = next(iter(arrays.values())).shape[1:]
    if len(shape) < 2:
        exact = np.result_type(np.float32, *arrays.values()) == np.float32
        return {
            name: np.ascontiguousarray(array.reshape(len(array), -1), "f4" if exact else "f8")
            for name, array in arrays.items()
        }
    axis = _channel_axis(shape, notes) if len(shape) == 3 else None
    dtype = _pixel_type(arrays, origin, notes)
    images: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        array = array[:, None] if axis is None else np.moveaxis(array, axis, 1)
        if dtype == np.uint8 and array.dtype.kind == "f":
            array = array.round()
        images[name] = np.ascontiguousarray(array, dtype)
    return images


def to_labels(array: np.ndarray, where: str) -> list[str]:
    """Return each sample's class name, given text, whole numbers or one-hot rows."""
    if array.ndim == 2 and 1 in array.shape:
        array = array.ravel()
    if array.ndim > 2 or array.dtype.kind not in ("biufSU" if array.ndim == 1 else "biuf"):
        raise DataError(
            f"{where} is {array.dtype} of shape {array.shape}, but labels are text, whole numbers "
            f"or one-hot rows."
        )
    if array.ndim == 2:
        one_hot = ((array == 1).sum(1) == 1) & ((array != 0).sum(1) == 1)
        _require(one_hot, array, where, "is not one-hot, and a sample has exactly one class")
        array = array.argmax(1)
    if array.dtype.kind == "f":
        whole = np.isfinite(array) & (array == array.round())
        _require(whole, array, where, "is not a whole number, so it cannot be a class")
        return [str(int(label)) for label in array.tolist()]
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "backslashreplace")
    labels = [composed(str(label)).strip() for label in array.tolist()]
    _require(np.array([label not in ("", "nan") for label in labels]), array, where, "is missing")
    return labels


def _check_numbers(array: np.ndarray, where: str) -> None:
    if array.dtype.kind not in "biuf" or array.ndim > 4:
        raise DataError(
            f"{where} is {array.dtype} of shape {array.shape}, but inputs are real numbers: "
            f"vectors (N, D), or images (N, H, W), (N, H, W, C) or (N, C, H, W)."
        )
    if array.dtype.kind == "f":
        usable = (array > -HUGE) & (array < HUGE)
        _require(usable, array, where, "is not a finite float32 number, or marks no data")


def _require(valid: np.ndarray, array: np.ndarray, where: str, problem: str) -> None:
    if not valid.all():
        index = np.unravel_index(valid.argmin(), valid.shape)
        raise DataError(f"{where}[{', '.join(map(str, index))}] = {array[index]} {problem}.")


def _channel_axis(shape: tuple[int, ...], notes: list[str]) -> int:
    """Return the channel axis of a batch of images of this shape, which is 1 or 3.

    It is the end that has a usual number of channels. If both ends do, or neither, it is the one
    that leaves a square image, then the shorter one, then the last.
    """
    first, middle, last = shape
    as_first = first not in _USUAL_CHANNELS, middle != last, first
    as_last = last not in _USUAL_CHANNELS, first != middle, last
    axis, layout = (1, "C, H, W") if as_first < as_last else (3, "H, W, C")
    if as_first[0] == as_last[0]:
        notes.append(f"Images of shape {shape} were read as ({layout}).")
    return axis


def _pixel_type(arrays: dict[str, np.ndarray], origin: str, notes: list[str]) -> type:
    """Return uint8 if the pixels look like levels from 0 to 255, and otherwise float32."""
    if all(array.dtype == np.uint8 for array in arrays.values()):
        return np.uint8
    highs = {name: float(array.max()) for name, array in arrays.items()}
    high = max(highs.values())
    if high >= 128 and any(0 < highs[n] <= 1 and a.dtype.kind == "f" for n, a in arrays.items()):
        ranges = ", ".join(f"{name} reaches {value:g}" for name, value in highs.items())
        raise DataError(f"{origin}: the splits' pixels are in different units: {ranges}.")
    if not 1 < high <= 255 or any(array.min() < 0 for array in arrays.values()):
        return np.float32
    # Resizing leaves fractions, which can be rounded away. But if the values are small, their
    # fractions carry the signal.
    if high < 128 and any((array != array.astype(np.uint8)).any() for array in arrays.values()):
        return np.float32
    notes.append("Pixels lie between 0 and 255, so they were read as 8-bit levels.")
    return np.uint8


def read_npz(path: Path) -> Reading:
    """Read the inputs and labels of every split in an `.npz` file."""
    with _archive(path) as archive:
        members = _pair_up(names := _names(archive), path)
        _check_arrays(archive, used := [name for pair in members.values() for name in pair], path)
        arrays = {name: _array(archive, name) for name in used}
    unused = [name for name in names if name not in used]
    notes = [f"Arrays that were not used: {some_of(unused)}."] if unused else []
    inputs = to_inputs({x: arrays.pop(x) for x, _ in members.values()}, str(path), notes)
    splits = {}
    for split, (x, y) in members.items():
        labels = to_labels(arrays[y], f"{path}: {y}")
        if len(labels) != len(inputs[x]):
            raise DataError(
                f"{path}: {x} has {len(inputs[x])} samples along its first axis, "
                f"but {y} has {len(labels)} labels."
            )
        splits[split] = Samples(inputs[x], labels)
    return Reading(splits, notes)


def read_last_split(path: Path, kind: str) -> np.ndarray:
    """Return the array of the test split or, failing that, of the validation or training split.

    `kind` is "x" for the inputs, and "y" for the labels.
    """
    with _archive(path) as archive:
        names = _names(archive)
        found = _roles(names, path) or ({("x", "test"): names[0]} if len(names) == 1 else {})
        split = next((s for s in ("test", "val", "train") if ("x", s) in found), "")
        if (kind, split) not in found:
            raise DataError(f"{path} lacks {kind}; it holds {some_of(names, 10) or 'no arrays'}.")
        _check_arrays(archive, [found[kind, split]], path)
        return _array(archive, found[kind, split])


def _names(archive: zipfile.ZipFile) -> list[str]:
    return [name[:-4] for name in archive.namelist() if name.endswith(".npy")]


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        return npy.read_array(member, allow_pickle=False)


def _check_arrays(archive: zipfile.ZipFile, names: list[str], path: Path) -> None:
    size = sum(archive.getinfo(f"{name}.npy").file_size for name in names)
    plausible = max(HARMLESS_BYTES, MAX_COMPRESSION * path.stat().st_size)
    if size > min(plausible, MAX_UNPACKED_BYTES):
        raise DataError(
            f"{path} would unpack to {size:,} bytes. The limit is "
            f"{MAX_UNPACKED_BYTES // 2**30} GiB, and {MAX_COMPRESSION} times the file's size. "
            f"Larger sets of images can be given as a folder."
        )
    for name in names:
        _check_header(archive, name, f"{path}: {name}")


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except DataError:
        raise
    except MemoryError:
        raise DataError(f"{path} does not fit in this machine's memory.") from None
    except _DAMAGE as error:
        raise DataError(f"Cannot read {path} as a file from numpy.savez: {error}.") from None


def _roles(names: list[str], path: Path) -> dict[tuple[str, str], str]:
    """Return the name of each array, keyed by its kind, "x" or "y", and its split."""
    found: dict[tuple[str, str], str] = {}
    for name in names:
        words = name.lower().split("_")
        kinds = [_KINDS[word] for word in words if word in _KINDS]
        rest = "_".join(word for word in words if word not in _KINDS)
        split = split_named(rest or "train")
        if split and len(kinds) == 1 and found.setdefault((kinds[0], split), name) != name:
            rival = found[kinds[0], split]
            raise DataError(f"{path}: both {rival} and {name} could be {kinds[0]}_{split}.")
    return found


def _pair_up(names: list[str], path: Path) -> dict[str, tuple[str, str]]:
    found = _roles(names, path)
    splits = sorted({"train"} | {split for _, split in found})
    missing = [f"{kind}_{split}" for split in splits for kind in "xy" if (kind, split) not in found]
    if missing:
        raise DataError(
            f"{path} lacks {' and '.join(missing)}; it holds {some_of(names, 10) or 'no arrays'}. "
            f"Save x_train, y_train, x_test and y_test, or just x and y."
        )
    return {split: (found["x", split], found["y", split]) for split in splits}


def _check_header(archive: zipfile.ZipFile, name: str, where: str) -> None:
    with archive.open(f"{name}.npy") as member:
        oldest = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if oldest else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    if dtype.hasobject:
        raise DataError(
            f"{where} holds Python objects, which are never loaded because they can run code. "
            f"Save labels with .astype(str), and inputs as one array of numbers."
        )
    size = math.prod(shape) * dtype.itemsize
    if size == 0 or not shape:
        raise DataError(f"{where} holds no samples: its shape is {shape}.")
    if size > archive.getinfo(f"{name}.npy").file_size:
        raise DataError(f"{where} is damaged: it is too short for its shape, {shape}.")
