"""CIFAR-10 and CIFAR-100, and the noisy human labels of CIFAR-10N and CIFAR-100N.

The images (Krizhevsky, Nair and Hinton, 2009) are read through torchvision. The human labels were
collected by Wei et al. (2022), under the licence CC BY-NC 4.0.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from hnnlib.datasets.data import Data, Split
from hnnlib.errors import DataError, MissingDataError

#: For each data set, the short names of CIFAR-N's label sets, and their keys in its file.
LABEL_SETS = {
    "cifar10": {
        "aggre": "aggre_label",
        "worse": "worse_label",
        "random1": "random_label1",
        "random2": "random_label2",
        "random3": "random_label3",
    },
    "cifar100": {"human": "noisy_label"},
}
FILES = {"cifar10": "CIFAR-10_human.pt", "cifar100": "CIFAR-100_human.pt"}
HOME = "https://github.com/UCSC-REAL/cifar-10-100n"


@lru_cache(maxsize=2)
def load_cifar(name: str, data_dir: Path) -> Data:
    """Read the official files, which torchvision checks by MD5, downloading them if need be."""
    from torchvision.datasets import CIFAR10, CIFAR100  # slow to import

    reader = {"cifar10": CIFAR10, "cifar100": CIFAR100}[name]
    try:
        train, test = reader(data_dir, train=True), reader(data_dir, train=False)
    except RuntimeError:
        train, test = _download(reader, name, data_dir), reader(data_dir, train=False)
    return Data(_split(train), None, _split(test), tuple(train.classes))


def _download(reader: Any, name: str, data_dir: Path) -> Any:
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


def _split(source: Any) -> Split:
    images = torch.from_numpy(source.data).permute(0, 3, 1, 2).contiguous()
    return Split(images, torch.tensor(source.targets))


def short_name(dataset: str, name: str) -> str | None:
    """Return the short name of a label set, given that name or its key. None if it is unknown.

    >>> short_name("cifar10", "random_label2"), short_name("cifar10", "human")
    ('random2', None)
    """
    sets = LABEL_SETS.get(dataset, {})
    return next((short for short, key in sets.items() if name in (short, key)), None)


def human_labels(dataset: str, name: str, data_dir: Path, clean: Tensor) -> Tensor:
    """Return the label that people gave to each training image, from the label set `name`.

    The file also holds the true labels. They must equal `clean`, which shows that the file lists
    the images in the same order.
    """
    path = data_dir / "cifar-n" / FILES[dataset]
    if not path.is_file():
        raise MissingDataError(
            f"noise={name!r} needs {path.name}. Fetch it from the data folder of {HOME} "
            f"and put it in {path.parent}."
        )
    theirs, noisy = _read_arrays(path, "clean_label", LABEL_SETS[dataset][name])
    if not torch.equal(theirs, clean):
        raise DataError(
            f"The clean labels in {path} are not those of {dataset}'s training images, so its "
            f"noisy labels would go to the wrong ones. Fetch the file again from {HOME}."
        )
    if noisy.shape != clean.shape or noisy.min() < 0 or noisy.max() > clean.max():
        raise DataError(f"The {name!r} labels in {path} are not one class for each image.")
    return noisy


def _read_arrays(path: Path, *keys: str) -> list[Tensor]:
    """Return some arrays of the file. It is a pickle, so it may build integer arrays only."""
    arrays: list[Any] = [
        np.ndarray,
        np.dtype,
        np.dtypes.Int64DType,
        # The functions that rebuild an array and a scalar, under their names in NumPy 1.
        (np.zeros(0).__reduce__()[0], "numpy.core.multiarray._reconstruct"),
        (np.int64(0).__reduce__()[0], "numpy.core.multiarray.scalar"),
    ]
    try:
        with torch.serialization.safe_globals(arrays):
            content = torch.load(path, weights_only=True)
        return [torch.tensor(content[key], dtype=torch.int64) for key in keys]
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DataError(
            f"{path} is damaged, or is not CIFAR-N's file of arrays with the keys "
            f"{' and '.join(keys)} ({type(error).__name__}). Fetch it again from {HOME}."
        ) from None
