"""Avoiding the kernels of torch whose second derivative is missing, wrong or slow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

from hnnlib._utils import second_order

_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}
_ATTENTION = {F.scaled_dot_product_attention, F.multi_head_attention_forward}


def _embedding_bag(
    indices: Tensor, weight: Tensor, offsets: Tensor, *, mode: str, **options: Any
) -> Tensor:
    flat, padding = indices.flatten(), options["padding_idx"]
    rows = F.embedding(flat, weight, padding, options["max_norm"], options["norm_type"])
    if (factors := options["per_sample_weights"]) is not None:
        rows = rows * factors.reshape(-1, 1)
    places = torch.arange(len(flat), device=flat.device)
    if indices.ndim == 2:
        count, bags = len(indices), places // indices.shape[1]
    else:
        count = len(offsets) - options["include_last_offset"]
        bags = torch.bucketize(places, offsets, right=True) - 1
    if padding is not None:  # padding goes to an extra bag, which is dropped
        bags = bags.masked_fill(flat == padding % len(weight), count)
    empty, how = rows.new_zeros(count + 1, rows.shape[1]), mode.replace("max", "amax")
    return empty.scatter_reduce(0, bags[:, None].expand_as(rows), rows, how, include_self=False)[
        :-1
    ]


_REWRITTEN: dict[object, Callable[..., Tensor]] = {
    F.embedding_bag: _embedding_bag,
    F.hardsigmoid: lambda x, inplace=False: F.hardtanh(x / 6 + 0.5, 0, 1, inplace),
    # The fused kernel's second derivative wrongly treats the norms as constants.
    torch._weight_norm: lambda v, g, dim=0: v * (g / torch.norm_except_dim(v, 2, dim)),
}
_FASTER: dict[object, Callable[..., Tensor]] = {
    F.conv2d: second_order.conv2d,
    F.batch_norm: second_order.batch_norm,
    F.relu: second_order.relu,
}


class _PlainKernels(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FASTER and args and second_order.suits(args[0]):
            return _FASTER[func](*args, **kwargs)
        if func in _ATTENTION:  # set for each call, since a model may choose a kernel itself
            with sdpa_kernel(SDPBackend.MATH):
                return func(*args, **kwargs)
        if func not in _RECURRENT:
            return _REWRITTEN.get(func, func)(*args, **kwargs)
        # cuDNN's RNNs have no second derivative, and in evaluation mode not even a first.
        enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
        try:
            return func(*args, **kwargs)
        finally:
            torch.backends.cudnn.enabled = enabled


@contextmanager
def without_checkpointing() -> Iterator[None]:
    """Turn activation checkpointing off, by patching it, since torch has no switch for it.

    A recomputation would not see the temporary weights, c or modes of the original pass. Reentrant
    checkpointing also refuses `autograd.grad`.
    """
    with (
        patch.object(checkpoint.CheckpointFunction, "apply", lambda run, _, *args: run(*args)),
        patch.object(checkpoint, "_checkpoint_hook", nullcontext),
    ):
        yield


@contextmanager
def twice_differentiable() -> Iterator[None]:
    """Run forward passes without compiling or checkpointing, in twice-differentiable kernels."""
    with (
        torch.compiler.set_stance("force_eager"),
        sdpa_kernel(SDPBackend.MATH),
        without_checkpointing(),
        _PlainKernels(),
    ):
        yield
