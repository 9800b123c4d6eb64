"""Extracting a frozen network's features once, and caching them by the images' content."""

import hashlib
import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from tqdm.auto import tqdm

from hnnlib._utils.files import write_failure, write_whole
from hnnlib._utils.precision import true_float32
from hnnlib.datasets.batches import in_order, joined
from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.images import ImageFiles
from hnnlib.errors import DataError

BATCH_SIZE = 64
#: On a CPU, large images go in batches of about this many pixels, which is faster and lighter.
_CPU_PIXELS = 8 * 224**2


def extract_features(
    data: Data,
    name: str,
    make_extractor: Callable[[], nn.Module],
    cache_dir: Path,
    device: torch.device,
    progress: bool = False,
) -> Data:
    """Return the data with every split's images replaced by their features.

    `name` identifies the extractor in the cache. `make_extractor` is called only if some features
    are not cached.
    """
    if not data.is_images or data.input_shape[0] not in (1, 3):
        raise DataError(
            f"A frozen backbone takes grey or RGB images, but these inputs have shape "
            f"{data.input_shape}. Use backbone='none' for feature vectors."
        )
    extractor = cache(lambda: make_extractor().to(device))

    def extract(split: Split) -> Tensor:
        return _extract(split, extractor(), device, progress)

    def convert(split: Split) -> Split:
        framing = getattr(split.inputs, "framing", "")  # only files have one
        identity = f"{name} {data.input_shape} {split.inputs_fingerprint()}{framing}"
        path = cache_dir / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.safetensors"
        # Reading takes no lock, so that a complete cache works in a read-only folder.
        if (features := _cached(path)) is not None:
            return Split(features, split.labels)
        with ExitStack() as held:
            # If this fails, so will the write below, and its warning gives the reason.
            with suppress(OSError):
                cache_dir.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(path.with_suffix(".lock")))
            if (features := _cached(path)) is None:
                keys = _file_keys(split, f"{name} {data.input_shape} {framing}")
                features = _completed(keys, split, extract, cache_dir) if keys else extract(split)
                _cache(features, keys, path)
        return Split(features, split.labels)

    return data.converted(convert)


def _cached(path: Path) -> Tensor | None:
    try:
        return load_file(path)["features"]
    except (OSError, SafetensorError):  # a damaged cache is simply rebuilt
        return None


def _file_keys(split: Split, reading: str) -> list[str]:
    """Return a cache key for each of a user's image files, and none for other data.

    A key hashes the file's content and `reading`, which describes how a file becomes features.
    """
    files = split.inputs
    if not isinstance(files, ImageFiles) or files.seals is None:
        return []
    how = f"{reading} {files.framing.levels}".encode()
    return [hashlib.sha256(how + seal.digest).hexdigest()[:24] for seal in files.seals]


def _completed(
    keys: list[str], split: Split, extract: Callable[[Split], Tensor], cache_dir: Path
) -> Tensor:
    """Return the features of a split, and extract only those that no cache file holds.

    This saves most of the work after a user adds a photo, or changes `split_seed`.
    """
    wanted = set(keys)
    rows: dict[str, Tensor] = {}
    for path in cache_dir.glob("*.safetensors"):
        with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
            held = (file.metadata() or {}).get("images", "").split()
            if shared := {key: row for row, key in enumerate(held) if key in wanted}:
                rows |= zip(shared, file.get_tensor("features")[list(shared.values())], strict=True)
                wanted -= shared.keys()
    if new := {key: row for row, key in enumerate(keys) if key in wanted}:
        rows |= zip(new, extract(split.take(torch.tensor(list(new.values())))), strict=True)
    return torch.stack([rows[key] for key in keys])


def _cache(features: Tensor, keys: list[str], path: Path) -> None:
    try:
        write_whole(path, save({"features": features}, {"images": " ".join(keys)}))
    except OSError as error:
        cause = write_failure("features", path.parent, error)
        message = f"{cause} The run goes on, and the next run extracts them again."
        warnings.warn(message, RuntimeWarning, stacklevel=2)


@torch.no_grad()
def _extract(split: Split, extractor: nn.Module, device: torch.device, progress: bool) -> Tensor:
    pixels, size = split.inputs, BATCH_SIZE
    if device.type == "cpu":
        size = min(math.ceil(_CPU_PIXELS / math.prod(pixels.shape[2:])), size)
    floats = pixels if isinstance(pixels, Tensor) and pixels.is_floating_point() else None
    if floats is not None and (floats.min() < 0 or floats.max() > 1):
        raise DataError("A frozen backbone needs pixels as uint8, or as floats in [0, 1].")
    batches = in_order(split, device, size)
    steps = math.ceil(len(split) / size)
    bar = tqdm(batches, "Extracting features", steps, disable=not progress, leave=False)
    with true_float32(device):
        return joined((extractor(images).cpu() for images, _ in bar), len(split))
