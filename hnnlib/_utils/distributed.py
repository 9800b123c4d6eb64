"""Helpers for torch.distributed that also work in a single process."""

import torch.distributed as dist
from torch import Tensor


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def average(tensor: Tensor, group: "dist.ProcessGroup | None" = None) -> Tensor:
    """Return the tensor's mean over the ranks, which is the same on each. All must call it."""
    if world_size() == 1:
        return tensor
    total = tensor.detach().clone()
    dist.all_reduce(total, group=group)
    return total / dist.get_world_size(group)
