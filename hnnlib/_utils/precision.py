"""Keeping hyperbolic arithmetic out of half precision, which cannot resolve the boundary."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor


def _float32_switches() -> list[tuple[Callable[[], Any], Callable[[Any], None], object]]:
    """How to read and set each flag that lets float32 kernels round, and the value that forbids it.

    torch 2.9 added a second set of flags, and raises an error wherever the two disagree.
    """
    backends: Any = torch.backends
    flags: list[tuple[Any, str, object]] = [(backends.cudnn, "allow_tf32", False)]
    if hasattr(backends.cudnn, "conv"):
        owners = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
        owners += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
        flags += [(owner, "fp32_precision", "ieee") for owner in owners]
    return [
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"),
        *((partial(getattr, *flag), partial(setattr, *flag), exact) for *flag, exact in flags),
    ]


@contextmanager
def fresh_casts() -> Iterator[None]:
    """An enclosing autocast block keeps its casts of the weights, and serves them again unmoved."""
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Turn autocast and TF32 off. Differentiate inside the block: the flags are read then too."""
    changes = []
    for read, write, exact in _float32_switches():
        with suppress(RuntimeError):  # an old flag, after the user has set its successor
            changes.append((write, read(), exact))
    try:
        for write, _, exact in changes:
            write(exact)
        with fresh_casts(), without_autocast(torch.empty(0, device=device)):
            yield
    finally:
        for write, before, _ in changes:
            write(before)


def without_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Turn autocast off on the device of `like`."""
    return torch.autocast(like.device.type, enabled=False) if autocasts(like) else nullcontext()


def autocasts(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def at_least_float32(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors in their widest floating type, and no narrower than float32."""
    dtype = reduce(torch.promote_types, (t.dtype for t in tensors), torch.float32)
    return tuple(t if t.dtype == dtype else t.to(dtype) for t in tensors)
