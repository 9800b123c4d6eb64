"""Decoding image files in worker processes, ahead of the steps that need them."""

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

#: Workers start only after this many images, so that a short pass does not pay for starting them.
_BEFORE_WORKERS = 512
_MAX_WORKERS = 16

_Step = tuple[Any, ...]
_Made = TypeVar("_Made")


class Feed(Iterator[_Made]):
    """An iterator of batches, which yields `make(*step)` for each tuple in `steps`.

    Any `ImageFiles` in a step is first decoded and sent to the device. To decode ahead of time, the
    feed takes steps before their batches are needed. So make every random draw in `steps`, and use
    the model only in `make`.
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
        # If a worker raised it, the DataLoader would turn its message into a traceback.
        except DataError as error:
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
    """Decode in worker processes, which end when the iterator ends, fails or is dropped."""
    steps, ahead = tee(steps)
    loader = DataLoader(
        _Decoder(),
        batch_size=None,
        sampler=map(_files, ahead),
        num_workers=_workers(),
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork",
        # The loader draws a seed, which must not advance torch's global generator.
        generator=torch.Generator(),
    )
    return map(_filled, loader, steps, repeat(device))


def _files(step: _Step) -> list[ImageFiles]:
    return [part for part in step if isinstance(part, ImageFiles)]


def _filled(pixels: Any, step: _Step, device: torch.device) -> _Step:
    """Return the step with each `ImageFiles` replaced by its decoded pixels."""
    if isinstance(pixels, DataError):
        raise pixels
    return tuple(as_inputs(pixels.pop(0), device) if isinstance(p, ImageFiles) else p for p in step)


def _workers() -> int:
    """Return the number of workers to start, which is this process's share of the CPUs.

    It is 0 where workers cannot be forked, since a spawned one would run the user's script again.
    """
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 0
    share = joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # A grid gives each of its workers a share of the threads.
    return min(torch.get_num_threads() if multiprocessing.parent_process() else share, _MAX_WORKERS)
