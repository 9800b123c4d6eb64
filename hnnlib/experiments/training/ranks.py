"""Keep the processes, or ranks, of a run under torchrun in step with each other.

With one process, these functions do nothing beyond calling the action that they are given.
"""

import atexit
import inspect
import os
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from hnnlib._utils import distributed
from hnnlib.errors import SettingsError

#: How long ranks wait for rank 0. It may be downloading data, or waiting for another process that
#: trains the same run.
_PATIENCE = timedelta(days=7)

T = TypeVar("T")


def launched() -> bool:
    """Return whether this process is one of several ranks."""
    by_torchrun = dist.is_available() and dist.is_torchelastic_launched()
    return distributed.world_size() > 1 or (by_torchrun and int(os.environ["WORLD_SIZE"]) > 1)


def join(device: torch.device, run_id: str) -> None:
    """Select this process's GPU, and start the process group unless the user's script has done so.

    It raises SettingsError if two ranks share a GPU, or if they were given different runs.
    """
    if device.type == "cuda" and (launched() or "LOCAL_RANK" in os.environ):
        torch.cuda.set_device(device)  # otherwise every process would take memory on cuda:0
    if not launched():
        return
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)
    # GPUs are compared by UUID, since Slurm tasks that each see one GPU all call it cuda:0.
    gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    gathered: list[Any] = [None] * distributed.world_size()
    dist.all_gather_object(gathered, (run_id, gpu), _messages(dist.group.WORLD))
    ids, gpus = map(set, zip(*gathered, strict=True))
    if gpu and len(gpus) < len(gathered) and dist.get_backend() != "gloo":
        raise SettingsError(
            f"{len(gathered)} ranks are on {len(gpus)} GPU(s), but NCCL needs one for each. Start "
            "no more ranks than there are GPUs, and pass device='cuda' without an index."
        )
    if len(ids) > 1:
        raise SettingsError(
            "Under torchrun all ranks train one run, but their settings or data differ. "
            "For many runs, use run_grid without torchrun."
        )


def from_first(action: Callable[[], T]) -> T:
    """Call `action` on rank 0 alone, and give its result or its error to every rank."""
    if distributed.world_size() == 1:
        return action()
    message: list[Any] = [None, None]
    if distributed.rank() == 0:
        try:
            message[0] = action()
        except Exception as error:
            message[1] = error
    received = list(message)
    dist.broadcast_object_list(received, 0, _messages(dist.group.WORLD))
    result, failure = message if distributed.rank() == 0 else received
    if failure is not None:
        raise failure
    return result


def first_then_others(action: Callable[[], T]) -> T:
    """Call `action` on rank 0 and then on the others, so that only one rank fills any cache."""
    own: list[T] = []
    from_first(lambda: own.append(action()))
    return own[0] if own else action()


def parallel(module: nn.Module) -> nn.Module:
    """Return the module, wrapped so that its backward pass averages gradients over the ranks."""
    if distributed.world_size() == 1:
        return module
    # `agree` synchronises the buffers once an epoch instead. torch 2.13 renamed this argument.
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    no_sync: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    return DistributedDataParallel(module, **no_sync)


@torch.no_grad()
def agree(module: nn.Module) -> None:
    """Make the module identical on every rank.

    BatchNorm's running statistics are averaged, and everything else is copied from rank 0.
    """
    if distributed.world_size() == 1:
        return
    for norm in module.modules():
        if isinstance(norm, _BatchNorm):
            for statistic in (norm.running_mean, norm.running_var):
                if statistic is not None:
                    statistic.copy_(distributed.average(statistic))
    for tensor in (*module.parameters(), *module.buffers()):
        shared = tensor.detach().contiguous()
        dist.broadcast(shared, 0)
        tensor.copy_(shared)


@cache
def _messages(world: object) -> Any:
    """Return a process group on the CPU, for Python objects. One is made for each `world`."""
    return dist.new_group(backend="gloo", timeout=_PATIENCE)


def _leave() -> None:
    _messages.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()
