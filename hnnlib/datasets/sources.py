"""The built-in data sets, by the names that the setting `dataset` takes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import torch

from hnnlib.datasets.cifar import load_cifar
from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.few_shot import CIFAR100_SPLITS
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.large_sets import LARGE_SETS
from hnnlib.datasets.request import Request
from hnnlib.datasets.splits import stratified_indices
from hnnlib.datasets.tree import planted_tree


@dataclass(frozen=True)
class Source:
    """A data set's loader, and what is known of the data without loading it.

    A run's id and default settings follow from these facts. So where the fingerprint is a constant,
    the run's record is found even if the files are absent.
    """

    load: Callable[[Request], Data]
    #: Identifies the data in a run's id: a constant for official files, and otherwise a hash.
    fingerprint: Callable[[Request], str]
    train_samples: int
    is_images: bool = True
    #: Whether its images are files, which are resized to `image_size`.
    streams: bool = False
    #: Default settings that suit it.
    defaults: dict[str, Any] = field(default_factory=dict)
    #: Whether its splits have no class in common, so that only episodic objectives suit it.
    few_shot: bool = False
    #: Whether a pretrained network's features suit it better than training from scratch.
    photos: bool = False
    #: The default epochs for a network that trains on its pixels. A small data set gets more.
    epochs: int = 30

    @classmethod
    def of(cls, data: Data, fingerprint: str) -> Self:
        """Return the source of data that is already loaded."""
        files = isinstance(data.train.inputs, ImageFiles)
        known = lambda _: data, lambda _: fingerprint
        return cls(*known, len(data.train), data.is_images, streams=files, photos=files)


@cache
def load_digits() -> Data:
    """Return scikit-learn's 8×8 handwritten digits (Alpaydin and Kaynak, 1998).

    There are 1,797 images in [0, 1], of which a fixed fifth is the test set.
    """
    from sklearn import datasets

    source = datasets.load_digits()
    images = torch.from_numpy(source.images / 16).float().unsqueeze(1)
    whole = Split(images, torch.from_numpy(source.target).long())
    train, test = stratified_indices(whole.labels, 0.2, seed=0)
    return Data(whole.take(train), None, whole.take(test), tuple("0123456789"), mirror=False)


def _cifar(name: str, archive_md5: str) -> Source:
    def load(request: Request) -> Data:
        return load_cifar(name, request.data_dir)

    return Source(load, lambda _: f"{name}:{archive_md5}", 50_000)


def _cifar_by_class(name: str, train_samples: int) -> Source:
    def load(request: Request) -> Data:
        # It is split by class later, so that it shares CIFAR-100's cached features.
        return replace(SOURCES["cifar100"].load(request), held_out_classes=CIFAR100_SPLITS[name])

    def fingerprint(request: Request) -> str:
        return f"{name}:{SOURCES['cifar100'].fingerprint(request)}"

    return Source(load, fingerprint, train_samples, defaults={"backbone": "conv4"}, few_shot=True)


def _large(name: str, backbone: str) -> Source:
    large = LARGE_SETS[name]
    return Source(
        lambda request: large.load(request.data_dir, request.image_size),
        lambda request: large.fingerprint(request.data_dir),
        large.sizes["train"],
        streams=True,
        defaults={"backbone": backbone},
        few_shot=large.few_shot,
    )


SOURCES = {
    "digits": Source(
        lambda _: load_digits(),
        lambda _: "digits:1",
        1438,
        defaults={"backbone": "mlp", "augment": False},
    ),
    "tree": Source(lambda _: planted_tree(), lambda _: "tree:1", 4000, is_images=False),
    "cifar10": _cifar("cifar10", "c58f30108f718f92721af3b95e74349a"),
    "cifar100": _cifar("cifar100", "eb9058c3a382ffc7106e4002c42a8d85"),
    "cifar_fs": _cifar_by_class("cifar_fs", 38_400),
    "fc100": _cifar_by_class("fc100", 36_000),
    "imagenet": _large("imagenet", "imagenet_resnet18"),
    "imagenet_lt": _large("imagenet_lt", "imagenet_resnext50"),
    "clothing1m": _large("clothing1m", "imagenet_resnet50"),
    "mini_imagenet": _large("mini_imagenet", "conv4"),
    "tiered_imagenet": _large("tiered_imagenet", "conv4"),
}
