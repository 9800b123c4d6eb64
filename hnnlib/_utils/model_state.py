"""Looking at a model without changing it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class Copies:
    """The values that some tensors have now, copied in one kernel for each type."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        groups: dict[object, list[Tensor]] = {}
        for tensor in tensors:
            # Through .data, so that a graph which saved the tensor earlier stays valid.
            groups.setdefault((tensor.device, tensor.dtype), []).append(tensor.data)
        self._pairs = [(group, list(map(torch.empty_like, group))) for group in groups.values()]
        for group, copies in self._pairs:
            torch._foreach_copy_(copies, group)

    def restore(self) -> None:
        for group, copies in self._pairs:
            torch._foreach_copy_(group, copies)

    def restore_if(self, flag: Tensor) -> None:
        """Without reading `flag` from its device."""
        for group, copies in self._pairs:
            own_flag = flag.to(group[0].device)
            for tensor, copy in zip(group, copies, strict=True):
                torch.where(own_flag, copy, tensor, out=tensor)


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
    buffers = [
        (module, name, buffer)
        for module, _ in modes
        for name, buffer in module.named_buffers(recurse=False)
    ]
    copies = Copies(buffer for *_, buffer in buffers)
    synced = [m for m, _ in modes if isinstance(m, nn.SyncBatchNorm) and "forward" not in vars(m)]
    try:
        for norm in synced:
            vars(norm)["forward"] = partial(_BatchNorm.forward, norm)
        if training is not None:
            model.train(training)
        yield
    finally:
        for module, mode in modes:
            module.training = mode
        for norm in synced:
            del norm.forward
        copies.restore()
        for module, name, buffer in buffers:
            if getattr(module, name) is not buffer:
                setattr(module, name, buffer)


def device_of(model: nn.Module) -> torch.device:
    """Where the model's first parameter or buffer lives."""
    return next((t.device for t in (*model.parameters(), *model.buffers())), torch.device("cpu"))
