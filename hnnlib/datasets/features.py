"""Features of a fixed network, extracted once and cached by the images' content."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from tqdm.auto import tqdm

from hnnlib._utils.files import atomic_path
from hnnlib.datasets.data import Data, Split
from hnnlib.errors import DataError

BATCH_SIZE = 64


def extract_features(
    data: Data,
    name: str,
    make_extractor: Callable[[], nn.Module],
    cache_dir: Path,
    device: torch.device,
    progress: bool = False,
) -> Data:
    """Replace every split's images by their features. `name` identifies the extractor."""
    if not data.is_images or data.input_shape[0] not in (1, 3):
        raise DataError(
            f"A frozen backbone takes grey or RGB images, but these inputs have shape "
            f"{data.input_shape}. Use backbone='none' for feature vectors."
        )
    extractor = cache(lambda: make_extractor().to(device))

    def convert(split: Split) -> Split:
        identity = f"{name} {data.input_shape} {split.inputs_fingerprint()}"
        path = cache_dir / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.safetensors"
        # Reading takes no lock, so a full cache serves those who may not write to it.
        if (features := _cached(path)) is not None:
            return Split(features, split.labels)
        cache_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if (features := _cached(path)) is None:
                features = _extract(split, extractor(), device, progress)
                with atomic_path(path) as scratch:
                    save_file({"features": features}, scratch)
        return Split(features, split.labels)

    return replace(
        data,
        train=convert(data.train),
        val=None if data.val is None else convert(data.val),
        test=convert(data.test),
        extra={key: convert(split) for key, split in data.extra.items()},
    )


def _cached(path: Path) -> Tensor | None:
    try:
        return load_file(path)["features"]
    except (FileNotFoundError, SafetensorError):  # a damaged cache is simply rebuilt
        return None


@torch.no_grad()
def _extract(split: Split, extractor: nn.Module, device: torch.device, progress: bool) -> Tensor:
    features = []
    batches = torch.arange(len(split)).split(BATCH_SIZE)
    for indices in tqdm(batches, desc="Extracting features", disable=not progress, leave=False):
        images = split.read(indices).to(device)
        if images.min() < 0 or images.max() > 1:
            raise DataError("A frozen backbone needs pixels as uint8, or as floats in [0, 1].")
        features.append(extractor(images).cpu())
    return torch.cat(features).contiguous()
