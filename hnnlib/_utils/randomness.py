"""Restoring random number generators, so that they draw the same numbers again."""

import random
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch

_GENERATORS = {torch.Generator, np.random.Generator, np.random.RandomState, random.Random}


def generator_states(own: Iterable[Any] = (), device: torch.device | None = None) -> ExitStack:
    """Return a stack that restores generators to their present states when it is closed.

    It covers those in `own`, the device's, and the global ones of torch, NumPy and Python.
    """
    stack = ExitStack()
    for generator in (torch.default_generator, np.random, random, *own):
        stack.callback(_restorer(generator))
    if device is not None and device.type != "cpu":
        module = torch.get_device_module(device)
        stack.callback(module.set_rng_state, module.get_rng_state(device), device)
    return stack


def _restorer(generator: Any) -> Callable[[], None]:
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return partial(generator.setstate, generator.getstate())
    return partial(generator.set_state, generator.get_state())


def generators_of(owners: Iterable[object]) -> list[Any]:
    """Return the generators among the owners' attributes, and the globals of their modules."""
    owners = list(owners)
    files = {sys.modules.get(type(owner).__module__) for owner in owners} - {None}
    values = (value for holder in (*owners, *files) for value in vars(holder).values())
    return [value for value in values if type(value) in _GENERATORS]
