"""The arrays of an `.npz` file, checked from their headers before any is unpacked."""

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

from hnnlib.datasets.user.arrays import to_inputs, to_labels
from hnnlib.datasets.user.reading import Reading, Samples, some_of, split_named
from hnnlib.errors import DataError

MAX_UNPACKED_BYTES = 16 * 2**30
#: Beyond a harmless size, only a file of next to no content packs this tightly.
MAX_COMPRESSION, HARMLESS_BYTES = 500, 2**28

_KINDS = {
    **dict.fromkeys(["x", "images", "features", "data"], "x"),
    **dict.fromkeys(["y", "labels", "label", "targets", "target"], "y"),
}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, TokenError),
    *(OSError, EOFError, ValueError, RuntimeError, SyntaxError),
)


def read_npz(path: Path) -> Reading:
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
    """The inputs, "x", or labels, "y", of the test split, or else of the last that there is."""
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
    """The arrays' names, by "x" or "y" and their split."""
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
