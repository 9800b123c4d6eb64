"""Looking at a model without changing it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy

from hnnlib._utils.precision import fresh_casts


class Copies:
    """The values that some tensors have now.

    Those of one device and type share a block of memory, so one kernel serves them all.
    """

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        groups: dict[object, list[Tensor]] = {}
        for tensor in tensors:
            # Through .data, so that a graph which saved the tensor earlier stays valid.
            if not is_lazy(tensor) and _is_writable(data := tensor.data):
                groups.setdefault((data.device, data.dtype), []).append(data)
        self.blocks: list[Tensor] = []
        self._pairs: list[tuple[list[Tensor], list[Tensor]]] = []
        for group in groups.values():
            sizes = [tensor.numel() for tensor in group]
            block = group[0].new_empty(sum(sizes))
            copies = list(map(_laid_out_like, block.split_with_sizes(sizes), group))
            torch._foreach_copy_(copies, group)
            self.blocks.append(block)
            self._pairs.append((group, copies))

    def restore(self) -> None:
        for group, copies in self._pairs:
            torch._foreach_copy_(group, copies)

    def restore_if(self, flag: Tensor) -> None:
        """Restore them if `flag` is true, without reading it from its device."""
        now = Copies(tensor for group, _ in self._pairs for tensor in group)
        for old, new in zip(self.blocks, now.blocks, strict=True):
            torch.where(flag.to(new.device), old, new, out=new)
        now.restore()


def _laid_out_like(part: Tensor, tensor: Tensor) -> Tensor:
    """A foreach kernel takes its tensors one at a time unless their strides agree."""
    if tensor.is_contiguous(memory_format=torch.channels_last):
        return part.as_strided(tensor.shape, tensor.stride())
    return part.view(tensor.shape)


def _is_writable(tensor: Tensor) -> bool:
    """Sparse and expanded tensors, such as a graph's edges or a mask, are constants."""
    if tensor.layout != torch.strided:
        return False
    return tensor.is_contiguous() or 0 not in tensor.stride()


@contextmanager
def restored(model: nn.Module, weights: Iterable[Tensor] = ()) -> Iterator[None]:
    """Restore `weights`, and `model`'s buffers, be they changed in place or replaced."""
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
    """Restore `model`'s buffers and each submodule's mode on exit, running in `training` mode.

    Differentiate inside the block: BatchNorm's backward pass reads the buffers. SyncBatchNorm
    uses this rank's batch alone there, since its collectives have no second derivative.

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
        if training is not None:  # its own `train` may do more, as LoRA's merging of weights does
            model.train(modes[0][1])
        for module, mode in modes:
            module.training = mode
        for norm in synced:
            del norm.forward


@contextmanager
def leaving_no_trace(device: torch.device) -> Iterator[None]:
    """Run passes that touch neither the random state, nor autocast's or the compiler's caches."""
    accelerators = [] if device.type == "cpu" else [device]
    generators = torch.random.fork_rng(accelerators, device_type=device.type)
    with generators, fresh_casts(), torch.compiler.set_stance("force_eager"):
        yield


def device_of(model: nn.Module) -> torch.device:
    """Where the model's first parameter or buffer lives."""
    return next((t.device for t in (*model.parameters(), *model.buffers())), torch.device("cpu"))
