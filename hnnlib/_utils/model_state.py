"""Looking at a model without changing it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def preserved(model: nn.Module | None, *, training: bool | None = None) -> Iterator[None]:
    """Restore `model`'s buffers and each submodule's mode on exit, running in `training` mode.

    Differentiate inside the block: BatchNorm's backward pass reads the buffers.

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
        (module, name, buffer, buffer.detach().clone())
        for module, _ in modes
        for name, buffer in module.named_buffers(recurse=False)
    ]
    try:
        if training is not None:
            model.train(training)
        yield
    finally:
        for module, mode in modes:
            module.training = mode
        for module, name, buffer, value in buffers:
            # Through .data, so that a graph which saved the buffer earlier stays valid.
            buffer.data.copy_(value)
            if getattr(module, name) is not buffer:
                setattr(module, name, buffer)


def device_of(model: nn.Module) -> torch.device:
    """Where the model's first parameter or buffer lives."""
    return next((t.device for t in (*model.parameters(), *model.buffers())), torch.device("cpu"))
