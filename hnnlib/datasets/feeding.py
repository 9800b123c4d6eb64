"""Getting batches to the device without waiting for it, and image files decoded ahead of time."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat, starmap, tee
from typing import Any, TypeVar

import joblib
import torch
from torch.utils.data import DataLoader, Dataset

from hnnlib.datasets.data import as_inputs
from hnnlib.datasets.images import ImageFiles
from hnnlib.errors import DataError

#: A pass decodes this many images itself before it starts workers, so a short one starts none.
_BEFORE_WORKERS = 512
_MAX_WORKERS = 16

_Step = tuple[Any, ...]
_Made = TypeVar("_Made")


class Feed(Iterator[_Made]):
    """`make(*step)` for each step, with its `ImageFiles` decoded to inputs on the device.

    Steps are taken ahead of time. So they hold every random draw, and only `make` uses the model.
    """

    def __init__(
        self, make: Callable[..., _Made], steps: Iterable[_Step], device: torch.device
    ) -> None:
        self.steps = iter(steps)
        self._made = starmap(make, _decoded(self.steps, device))

    def __next__(self) -> _Made:
        return next(self._made)


class _Decoder(Dataset):
    def __getitem__(self, files: Any) -> Any:
        try:
            return [images.decode() for images in files]
        except DataError as error:  # raised in a worker, its message would become a traceback
            return error


def _decoded(steps: Iterator[_Step], device: torch.device) -> Iterator[_Step]:
    done = 0
    for step in steps:
        if done >= _BEFORE_WORKERS and _workers() > 1:
            yield from _from_workers(chain([step], steps), device)
        else:
            yield _filled([images.decode() for images in _files(step)], step, device)
            done += sum(map(len, _files(step)))


def _from_workers(steps: Iterator[_Step], device: torch.device) -> Iterator[_Step]:
    """The workers end with the iterator: when it is exhausted, fails or is dropped."""
    steps, ahead = tee(steps)
    loader = DataLoader(
        _Decoder(),
        batch_size=None,
        sampler=map(_files, ahead),
        num_workers=_workers(),
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork",
        generator=torch.Generator(),  # it draws a seed, which must not move the global one
    )
    return map(_filled, loader, steps, repeat(device))


def _files(step: _Step) -> list[ImageFiles]:
    return [part for part in step if isinstance(part, ImageFiles)]


def _filled(pixels: Any, step: _Step, device: torch.device) -> _Step:
    if isinstance(pixels, DataError):
        raise pixels
    return tuple(as_inputs(pixels.pop(0), device) if isinstance(p, ImageFiles) else p for p in step)


def _workers() -> int:
    """This process's share of the CPUs. Without fork, workers would run a user's script again."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 0
    share = joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # A grid gives each of its workers a share of the threads.
    return min(torch.get_num_threads() if multiprocessing.parent_process() else share, _MAX_WORKERS)
