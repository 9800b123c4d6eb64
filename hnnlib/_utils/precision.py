"""Keeping hyperbolic arithmetic out of half precision, which cannot resolve the boundary."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

#: How to read and write a flag, and its value for true float32.
_Switch = tuple[Callable[[], Any], Callable[[Any], None], object]


def _switches(convolutions: bool, products: bool) -> list[_Switch]:
    """The flags that let cuDNN's float32 kernels round, and those that let the others round.

    torch 2.9 added a second set of flags, and raises an error wherever the two disagree.
    """
    backends: Any = torch.backends
    flags: list[tuple[Any, str, object]] = [(backends.cudnn, "allow_tf32", False)] * convolutions
    if hasattr(backends.cudnn, "conv"):
        owners = [backends.cudnn.conv, backends.cudnn.rnn] * convolutions
        if products:
            mkldnn = backends.mkldnn
            owners += [backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
        flags += [(owner, "fp32_precision", "ieee") for owner in owners]
    matmul = torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"
    return [matmul] * products + [
        (partial(getattr, *flag), partial(setattr, *flag), exact) for *flag, exact in flags
    ]


@contextmanager
def _switched(switches: list[_Switch]) -> Iterator[None]:
    changes = []
    for read, write, value in switches:
        with suppress(RuntimeError):  # an old flag, after the user has set its successor
            changes.append((write, read(), value))
    try:
        for write, _, value in changes:
            write(value)
        yield
    finally:
        for write, before, _ in changes:
            write(before)


def tf32_convolutions() -> AbstractContextManager[None]:
    """Let cuDNN use TF32, as it does by torch's default. Matrix products stay as they are."""
    switches = _switches(convolutions=True, products=False)
    return _switched([(read, write, "tf32" if exact else True) for read, write, exact in switches])


@contextmanager
def fresh_casts() -> Iterator[None]:
    """An enclosing autocast block keeps its casts of the weights, and serves them again unmoved."""
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()


@contextmanager
def true_float32(device: torch.device, *, convolutions: bool = True) -> Iterator[None]:
    """Turn autocast and TF32 off. Differentiate inside the block: the flags are read then too.

    With `convolutions=False`, cuDNN keeps the caller's choice.
    """
    with (
        _switched(_switches(convolutions, products=True)),
        fresh_casts(),
        without_autocast(torch.empty(0, device=device)),
    ):
        yield


def without_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Turn autocast off on the device of `like`."""
    return torch.autocast(like.device.type, enabled=False) if autocasts(like) else nullcontext()


def autocasts(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def at_least_float32(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors in their widest floating type, and no narrower than float32."""
    dtype = reduce(torch.promote_types, (t.dtype for t in tensors), torch.float32)
    return tuple(t if t.dtype == dtype else t.to(dtype) for t in tensors)
