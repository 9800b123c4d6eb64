"""Control of autocast and TF32. Their rounding is too coarse near the ball's boundary."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

#: A flag's getter, its setter, and the value to give it.
_Switch = tuple[Callable[[], Any], Callable[[Any], None], object]
_BACKENDS: Any = torch.backends
#: torch 2.9 added a second set of flags, and raises an error wherever the two disagree.
_HAS_NEW_FLAGS = hasattr(_BACKENDS.cudnn, "conv")


def _flag(owner: Any, name: str, value: object) -> _Switch:
    return partial(getattr, owner, name), partial(setattr, owner, name), value


def _cudnn_switches(tf32: bool) -> list[_Switch]:
    """Return the switches that allow or forbid TF32 in cuDNN's kernels."""
    cudnn = _BACKENDS.cudnn
    owners = [cudnn.conv, cudnn.rnn] if _HAS_NEW_FLAGS else []
    newer = (_flag(owner, "fp32_precision", "tf32" if tf32 else "ieee") for owner in owners)
    return [_flag(cudnn, "allow_tf32", tf32), *newer]


def _other_switches() -> list[_Switch]:
    """Return the switches that keep all float32 kernels outside cuDNN in full precision."""
    cuda, mkldnn = _BACKENDS.cuda, _BACKENDS.mkldnn
    owners = [cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn] if _HAS_NEW_FLAGS else []
    return [
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"),
        *(_flag(owner, "fp32_precision", "ieee") for owner in owners),
    ]


@contextmanager
def _switched(switches: list[_Switch]) -> Iterator[None]:
    changes = []
    for read, write, value in switches:
        with suppress(RuntimeError):  # reading an old flag fails once its successor is set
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
    return _switched(_cudnn_switches(tf32=True))


@contextmanager
def fresh_casts() -> Iterator[None]:
    """Clear autocast's cache on entry and on exit.

    Autocast keeps half-precision copies of the weights, and would reuse them after the weights have
    been perturbed or restored.
    """
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()


@contextmanager
def true_float32(device: torch.device, *, convolutions: bool = True) -> Iterator[None]:
    """Turn autocast and TF32 off.

    Differentiate inside the block, because the backward pass reads the flags too. With
    `convolutions=False`, cuDNN's flags stay as the caller set them.
    """
    with (
        _switched(_other_switches() + (_cudnn_switches(tf32=False) if convolutions else [])),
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
    """Return the tensors in their widest floating type, and in at least float32."""
    dtype = reduce(torch.promote_types, (t.dtype for t in tensors), torch.float32)
    return tuple(t if t.dtype == dtype else t.to(dtype) for t in tensors)
