"""Arrays in any usual type and layout, as inputs and labels."""

import numpy as np

from hnnlib.datasets.image_listing import composed
from hnnlib.datasets.user.no_data import HUGE
from hnnlib.errors import DataError

_USUAL_CHANNELS = (1, 3, 4)


def to_inputs(
    arrays: dict[str, np.ndarray], origin: str, notes: list[str]
) -> dict[str, np.ndarray]:
    """Floats (N, D), or uint8 or float32 (N, C, H, W), by one rule for all the splits."""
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
    """Class names, from text, whole numbers or one-hot rows."""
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
        _require(whole, array, where, "is not a whole number, so it names no class")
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
    """The end axis with a usual number of channels; else the one that leaves a square; else the
    shorter; else the last."""
    first, middle, last = shape
    as_first = first not in _USUAL_CHANNELS, middle != last, first
    as_last = last not in _USUAL_CHANNELS, first != middle, last
    axis, layout = (1, "C, H, W") if as_first < as_last else (3, "H, W, C")
    if as_first[0] == as_last[0]:
        notes.append(f"Images of shape {shape} were read as ({layout}).")
    return axis


def _pixel_type(arrays: dict[str, np.ndarray], origin: str, notes: list[str]) -> type:
    if all(array.dtype == np.uint8 for array in arrays.values()):
        return np.uint8
    highs = {name: float(array.max()) for name, array in arrays.items()}
    high = max(highs.values())
    if high >= 128 and any(0 < highs[n] <= 1 and a.dtype.kind == "f" for n, a in arrays.items()):
        ranges = ", ".join(f"{name} reaches {value:g}" for name, value in highs.items())
        raise DataError(f"{origin}: the splits' pixels are in different units: {ranges}.")
    if not 1 < high <= 255 or any(array.min() < 0 for array in arrays.values()):
        return np.float32
    # Fractions are left by resizing, but in a narrow range they are the signal.
    if high < 128 and any((array != array.astype(np.uint8)).any() for array in arrays.values()):
        return np.float32
    notes.append("Pixels lie between 0 and 255, so they were read as 8-bit levels.")
    return np.uint8
