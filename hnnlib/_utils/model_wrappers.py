"""Seeing through the wrappers that DDP and torch.compile put round a model."""

from torch import nn
from torch.nn.parallel import DistributedDataParallel


def find_ddp(model: nn.Module) -> DistributedDataParallel | None:
    """The DDP wrapper that `model` is, compiled or not."""
    model = getattr(model, "_orig_mod", model)
    return model if isinstance(model, DistributedDataParallel) else None


def unwrapped(model: nn.Module) -> nn.Module:
    """The model itself, whose forward pass involves no other rank."""
    ddp = find_ddp(model)
    model = model if ddp is None else ddp.module
    return getattr(model, "_orig_mod", model)
