"""Steering round the fast kernels that have no second derivative."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}


class _RecurrenceWithoutCudnn(TorchFunctionMode):
    """cuDNN's RNNs have no second derivative, and in evaluation mode not even a first."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        enabled = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = enabled and func not in _RECURRENT
        try:
            return func(*args, **kwargs or {})
        finally:
            torch.backends.cudnn.enabled = enabled


@contextmanager
def twice_differentiable(device: torch.device) -> Iterator[None]:
    """Run a forward pass uncompiled, and without fused attention or cuDNN's RNNs."""
    with (
        torch.compiler.set_stance("force_eager"),
        sdpa_kernel(SDPBackend.MATH),
        _RecurrenceWithoutCudnn() if device.type == "cuda" else nullcontext(),
    ):
        yield
