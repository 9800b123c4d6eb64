"""Replaying a step as a CUDA graph, so that the host no longer sets its pace."""

import gc
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

#: Real steps before a capture. They make the optimiser's state, choose kernels and compile.
WARM_UP_CALLS = 3


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    output: Any


class Replayed:
    """`function`, with a graph for each form that its nested arguments take.

    Tensors and floats are a graph's inputs, and any other value is part of the form. `function`
    must keep its state in tensors, and change those in place. A result lasts until the next call.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self.function, self.device = function, device
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._calls: Counter[object] = Counter()
        self._recordings: dict[object, _Recording] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves, tree = tree_flatten(arguments)
        leaves = [torch.full((), v, device=self.device) if type(v) is float else v for v in leaves]
        form = str(tree), *((v.shape, v.dtype) if isinstance(v, Tensor) else v for v in leaves)
        self._calls[form] += 1
        if self._calls[form] <= WARM_UP_CALLS:
            return self._warm_up(tree.unflatten(leaves))
        if form not in self._recordings:
            gc.collect()  # or an earlier run's graph might be freed amid this capture, and end it
            graph = torch.cuda.CUDAGraph()
            inputs = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            # Other threads may be pinning the next batches.
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                output = self.function(*tree.unflatten(inputs))
            self._recordings[form] = _Recording(graph, inputs, output)
        recording = self._recordings[form]
        for kept, leaf in zip(recording.inputs, leaves, strict=True):
            if isinstance(leaf, Tensor):
                kept.copy_(leaf)
        recording.graph.replay()
        return recording.output

    def _warm_up(self, arguments: tuple[Any, ...]) -> Any:
        """On the stream that will be captured, as torch asks."""
        current = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            result = self.function(*arguments)
        current.wait_stream(self._stream)
        return result
