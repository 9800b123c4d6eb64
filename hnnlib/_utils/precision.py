"""Keeping hyperbolic arithmetic out of half precision, which cannot resolve the boundary."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from typing import Any

import torch
from torch import Tensor


def _float32_switches() -> list[tuple[Any, str, object]]:
    """The flags by which float32 kernels may round their inputs, and the values that forbid it."""
    backends: Any = torch.backends
    if not hasattr(backends.cudnn, "conv"):  # before torch 2.9
        return [(owner, "allow_tf32", False) for owner in (backends.cuda.matmul, backends.cudnn)]
    owners = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    owners += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    return [(owner, "fp32_precision", "ieee") for owner in owners]


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Turn autocast and TF32 off. Differentiate inside the block: the flags are read then too."""
    switches = _float32_switches()
    before = [getattr(owner, name) for owner, name, _ in switches]
    try:
        for owner, name, value in switches:
            setattr(owner, name, value)
        with without_autocast(torch.empty(0, device=device)):
            yield
    finally:
        for (owner, name, _), value in zip(switches, before, strict=True):
            setattr(owner, name, value)


def without_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Turn autocast off on the device of `like`."""
    kind = like.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return nullcontext()


def at_least_float32(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors in their widest floating type, and no narrower than float32."""
    dtype = reduce(torch.promote_types, (t.dtype for t in tensors), torch.float32)
    return tuple(t if t.dtype == dtype else t.to(dtype) for t in tensors)
