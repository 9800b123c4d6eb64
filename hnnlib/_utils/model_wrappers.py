"""Seeing through the wrappers that DDP and torch.compile put round a model."""

from torch import nn
from torch.nn.parallel import DistributedDataParallel


def find_ddp(model: nn.Module) -> DistributedDataParallel | None:
    """Return `model` if it is a DDP wrapper, and otherwise None. It sees through torch.compile."""
    model = getattr(model, "_orig_mod", model)
    return model if isinstance(model, DistributedDataParallel) else None


def unwrapped(model: nn.Module) -> nn.Module:
    """Return the model without the wrappers of DDP, DataParallel and torch.compile."""
    ddp = find_ddp(model)
    model = model if ddp is None else ddp.module
    model = model.module if isinstance(model, nn.DataParallel) else model
    return getattr(model, "_orig_mod", model)


def refuse_sharded(model: nn.Module) -> None:
    kinds = {kind.__name__ for module in model.modules() for kind in type(module).__mro__}
    if found := kinds & {"FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"}:
        raise TypeError(
            f"SAM and the learner need all the weights on each rank, which {min(found)} shards. "
            "Use DistributedDataParallel."
        )
