"""CIFAR-10 and CIFAR-100 (Krizhevsky, Nair and Hinton, 2009), through torchvision."""

from functools import lru_cache
from pathlib import Path

import torch
from filelock import FileLock
from torchvision.datasets import CIFAR10, CIFAR100

from hnnlib.datasets.data import Data, Split
from hnnlib.errors import MissingDataError

READERS = {"cifar10": CIFAR10, "cifar100": CIFAR100}


@lru_cache(maxsize=2)
def load_cifar(name: str, data_dir: Path) -> Data:
    """Read the official files, which torchvision checks by MD5, downloading them if need be."""
    reader = READERS[name]
    try:
        train, test = reader(data_dir, train=True), reader(data_dir, train=False)
    except RuntimeError:
        train, test = _download(name, data_dir), reader(data_dir, train=False)
    return Data(_split(train), None, _split(test), tuple(train.classes))


def _download(name: str, data_dir: Path) -> CIFAR10:
    reader = READERS[name]
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(data_dir / f".{name}.lock"):
            return reader(data_dir, train=True, download=True)
    except (OSError, RuntimeError) as error:
        files = [file for file, _ in reader.train_list + reader.test_list]
        raise MissingDataError(
            f"{name} is missing or damaged, and could not be downloaded ({error}). "
            f"Fetch {reader.url} and put it in {data_dir}, or put its files "
            f"({', '.join([*files, reader.meta['filename']])}) in {data_dir / reader.base_folder}."
        ) from None


def _split(source: CIFAR10) -> Split:
    images = torch.from_numpy(source.data).permute(0, 3, 1, 2).contiguous()
    return Split(images, torch.tensor(source.targets))
