"""Saving and restoring a model's state, so that an extra pass leaves it unchanged."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy

from hnnlib._utils.precision import fresh_casts
from hnnlib._utils.randomness import generator_states


def own_tensor(parameter: Tensor) -> Tensor:
    """Return a parameter, or the tensor inside it if it is one of HypLL's wrappers."""
    return vars(parameter).get("tensor", parameter)


@torch.no_grad()
def return_to_manifold(parameter: Any) -> None:
    """Project a parameter of geoopt or HypLL back onto its manifold. Others are left alone."""
    if hasattr(parameter, "manifold"):
        manifold, inner = parameter.manifold, own_tensor(parameter)
        wrapped = inner is not parameter
        inner.data.copy_(manifold.project(parameter).tensor if wrapped else manifold.projx(inner))


class Copies:
    """Saves the current values of some tensors, so that they can be restored.

    Tensors of one device and type are joined in one block, so that one kernel copies them all.
    """

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        groups: dict[object, list[Tensor]] = {}
        for tensor in tensors:
            # Use .data, so that a restore does not invalidate a graph that saved the tensor.
            if not is_lazy(tensor) and _is_writable(data := _flat_view(tensor.data)):
                kind = (data.device, data.dtype) if data.ndim == 1 else id(data)
                groups.setdefault(kind, []).append(data)
        self._groups = [(group, [t.shape[0] for t in group]) for group in groups.values()]
        self.blocks = self._joined()

    def restore(self) -> None:
        self._write(self.blocks)

    def restore_if(self, flag: Tensor) -> None:
        """Restore the tensors if `flag` is true, without waiting for its device."""
        pairs = zip(self.blocks, self._joined(), strict=True)
        self._write([torch.where(flag.to(now.device), old, now, out=now) for old, now in pairs])

    def _joined(self) -> list[Tensor]:
        return [  # with `out`, autocast does not change the type
            torch.cat(group, out=group[0].new_empty(sum(sizes), *group[0].shape[1:]))
            for group, sizes in self._groups
        ]

    def _write(self, blocks: list[Tensor]) -> None:
        for (group, sizes), block in zip(self._groups, blocks, strict=True):
            torch._foreach_copy_(group, block.split_with_sizes(sizes))


def _flat_view(tensor: Tensor) -> Tensor:
    """Return the tensor's memory as a vector or, if its layout is unusual, the tensor itself."""
    if tensor.ndim == 1 or tensor.layout != torch.strided:
        return tensor
    if tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last):
        return tensor.as_strided((tensor.numel(),), (1,))
    return tensor


def _is_writable(tensor: Tensor) -> bool:
    """Return False for a sparse or expanded tensor, which is taken to be constant.

    Examples are a graph's edges and an attention mask.
    """
    if tensor.layout != torch.strided:
        return False
    return tensor.is_contiguous() or 0 not in tensor.stride()


@contextmanager
def restored(model: nn.Module, weights: Iterable[Tensor] = ()) -> Iterator[None]:
    """On exit, restore `weights` and `model`'s buffers, even buffers that were replaced."""
    tables = [(module._buffers, dict(module._buffers.items())) for module in model.modules()]
    buffers = [buffer for _, table in tables for buffer in table.values() if buffer is not None]
    copies = Copies([*weights, *buffers])
    try:
        yield
    finally:
        copies.restore()
        for live, table in tables:
            for name, buffer in table.items():
                if buffer is not None:
                    live[name] = buffer


@contextmanager
def preserved(model: nn.Module | None, *, training: bool | None = None) -> Iterator[None]:
    """Restore `model`'s buffers and each submodule's mode on exit.

    If `training` is given, the model runs in that mode meanwhile. Differentiate inside the block,
    because BatchNorm's backward pass reads the buffers. In the block, SyncBatchNorm uses only this
    rank's batch, since its communication between ranks has no second derivative.

    >>> norm = nn.BatchNorm1d(1)
    >>> with preserved(norm):
    ...     _ = norm(torch.tensor([[1.0], [3.0]]))
    >>> norm.running_mean
    tensor([0.])
    """
    if model is None:
        yield
        return
    modes = [(module, module.training) for module in model.modules()]
    synced = [m for m, _ in modes if isinstance(m, nn.SyncBatchNorm) and "forward" not in vars(m)]
    try:
        for norm in synced:
            vars(norm)["forward"] = partial(_BatchNorm.forward, norm)
        if training is not None:
            model.train(training)
        with restored(model):
            yield
    finally:
        # Call `train` itself, since a model's own may do more, such as merging LoRA's weights.
        if training is not None:
            model.train(modes[0][1])
        for module, mode in modes:
            module.training = mode
        for norm in synced:
            del norm.forward


@contextmanager
def leaving_no_trace(device: torch.device) -> Iterator[None]:
    """Run passes without changing the random state, autocast's cache or the compiler's cache."""
    accelerators = [] if device.type == "cpu" else [device]
    generators = torch.random.fork_rng(accelerators, device_type=device.type)
    with generators, generator_states([]), fresh_casts(), torch.compiler.set_stance("force_eager"):
        yield


def device_of(model: nn.Module) -> torch.device:
    """Return the device of the model's first parameter or buffer, or the CPU if it has none."""
    return next((t.device for t in (*model.parameters(), *model.buffers())), torch.device("cpu"))
