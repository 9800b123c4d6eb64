"""Find the data that the setting `dataset` stands for, and the labels that `noise` names."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from hnnlib.datasets.cifar import LABEL_SETS, short_name
from hnnlib.datasets.data import Data, tensor_fingerprint
from hnnlib.datasets.request import Request
from hnnlib.datasets.sources import SOURCES, Source
from hnnlib.datasets.torchvision_sets import VISION_SETS
from hnnlib.datasets.user.objects import as_setting
from hnnlib.errors import MissingDataError, SettingsError
from hnnlib.experiments.planning.validation import nearest

TORCHVISION, HUGGING_FACE = "torchvision:", "hf:"
#: The data sets of torchvision that need no prefix. A file or folder of that name takes priority.
COMMON_NAMES = ("mnist", "fashion_mnist", "svhn", "flowers102")
#: These are built in. With torchvision's prefix, they still mean the built-in data set.
_ALSO_BUILT_IN = ("cifar10", "cifar100", "imagenet")


class Sources:
    """Finds data sets, and caches what it loads and hashes.

    The cache would miss a later edit of a user's files, so each call of `run` or `run_grid` makes a
    new one.
    """

    def __init__(self) -> None:
        self._loaded = cache(_load)
        self._load_named = lru_cache(maxsize=2)(lambda name, request: SOURCES[name].load(request))
        self._named_fingerprint = cache(lambda name, request: SOURCES[name].fingerprint(request))
        #: For each object's `id()`: the object, kept so that the id is not reused, and its setting.
        self._objects: dict[int, tuple[Any, Any]] = {}

    def as_setting(self, given: Any) -> Any:
        """Return what a caller gave as `dataset` in the form that `find` takes."""
        if isinstance(given, str) and given.startswith(TORCHVISION):
            return _spelt(given.removeprefix(TORCHVISION), _ALSO_BUILT_IN) or given
        if id(given) not in self._objects:  # the runs of a grid read a Dataset once
            self._objects[id(given)] = given, as_setting(given) or given
        return self._objects[id(given)][1]

    def find(self, dataset: str, request: Request) -> Source:
        """Return the source of the data set. Any but a built-in one is read at once."""
        if dataset not in SOURCES:
            return self._loaded(dataset, request)
        return replace(
            SOURCES[dataset],
            load=lambda asked: self._load_named(dataset, asked),
            fingerprint=lambda asked: self._named_fingerprint(dataset, asked),
        )


def _load(dataset: str, request: Request) -> Source:
    """Read a data set that is not built in: from memory, Hugging Face, torchvision or a path."""
    from hnnlib.datasets.user import load_path
    from hnnlib.datasets.user.copies import without_shared_images
    from hnnlib.datasets.user.objects import NamedFrame, NamedSamples

    if isinstance(dataset, NamedSamples):
        return _by_content(without_shared_images(dataset.load(request)))
    if dataset.startswith(HUGGING_FACE):
        from hnnlib.datasets.hugging_face import load_hugging_face  # an optional dependency

        return _by_content(load_hugging_face(dataset.removeprefix(HUGGING_FACE), request))
    if not isinstance(dataset, NamedFrame) and not _is_path(dataset):
        vision_set = VISION_SETS[_vision_name(dataset)]
        source = _by_content(vision_set.load(request))
        return replace(source, photos=vision_set.photos, epochs=vision_set.epochs)
    choices = request.table_options
    size, seed = request.image_size, request.split_seed
    data = without_shared_images(load_path(dataset, image_size=size, split_seed=seed, **choices))
    return Source.of(data, data.fingerprint + data.revision)


def _is_path(dataset: str) -> bool:
    if not dataset.strip() or dataset.startswith(TORCHVISION):
        return False
    return dataset == "~" or Path(dataset).stem != dataset or Path(dataset).exists()


def _vision_name(dataset: str) -> str:
    """Return the key of `VISION_SETS` that the name stands for, or raise MissingDataError."""
    name, has_prefix = dataset.removeprefix(TORCHVISION), dataset.startswith(TORCHVISION)
    if known := _spelt(name, VISION_SETS if has_prefix else COMMON_NAMES):
        return known
    if has_prefix:
        raise MissingDataError(
            f"dataset={dataset!r} is not one of torchvision's classification sets with their own "
            f"splits, which are {', '.join([*_ALSO_BUILT_IN, *VISION_SETS])}. In Python, dataset "
            "takes any other as a Dataset."
        )
    known = _spelt(name, VISION_SETS)
    advice = nearest(name, [TORCHVISION + known] if known else [*SOURCES, *COMMON_NAMES])
    raise MissingDataError(
        f"dataset={dataset!r} is neither a known name nor an existing path. {advice} "
        f"Other data sets are named {TORCHVISION}NAME or {HUGGING_FACE}NAME."
    )


def _spelt(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice that differs from `name` only in letter case and separators.

    >>> _spelt("FashionMNIST", COMMON_NAMES)
    'fashion_mnist'
    """
    letters = re.sub("[-_ ]", "", name.lower())
    return next((choice for choice in choices if choice.replace("_", "") == letters), None)


def _by_content(data: Data) -> Source:
    """Return a source for `data`, with a fingerprint that depends on its content alone."""
    splits = [
        split and (split.inputs_fingerprint(), tensor_fingerprint(split.labels))
        for split in (data.train, data.val, data.test)
    ]
    content = splits, data.classes, data.feature_names, data.offsets, data.mirror
    return Source.of(data, hashlib.sha256(ascii(content).encode()).hexdigest())


def resolve_noise(noise: float | str, dataset: str) -> float | str:
    """Check the setting `noise`, and return it in its standard form.

    A label set is given its short name, so that both of its spellings lead to the same id.
    """
    if not isinstance(noise, str):
        return noise
    if name := short_name(dataset, noise):
        return name
    owner = next((other for other in LABEL_SETS if short_name(other, noise)), None)
    fault = (
        f"those are labels of {owner}" if owner else "give a fraction from 0 to 1 or a label set"
    )
    if dataset in LABEL_SETS:
        advice = nearest(noise, LABEL_SETS[dataset])
    else:
        advice = (
            f"Only {' and '.join(LABEL_SETS)} have label sets: try a fraction, as in noise=0.4."
        )
    raise SettingsError(f"noise={noise!r} is not valid for {dataset}: {fault}. {advice}")
