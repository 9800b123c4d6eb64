"""Replaying a step as a CUDA graph, so that the GPU does not wait for Python."""

import gc
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from hnnlib.errors import CaptureError
from hnnlib.experiments.training import ranks
from hnnlib.objectives.base import Objective

#: The ordinary calls before a capture. They create the optimiser's state, choose kernels and
#: compile.
WARM_UP_CALLS = 3
_MOST_COMPILATIONS = 10_000

_capture_has_failed = False


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def obstacle(objective: type[Objective], learner_options: dict[str, Any]) -> str | None:
    """Return what prevents capturing a run's step as a CUDA graph, or None if nothing does.

    The text may contain {!r}, which the caller fills in with the objective's name.
    """
    obstacles = {
        "objective={!r}": not objective.replayable,
        "the estimator 'exact'": learner_options.get("estimator") == "exact",
        "several ranks": ranks.launched(),
    }
    return next((name for name, present in obstacles.items() if present), None)


def process_is_sound() -> bool:
    """Return whether this process can still use CUDA.

    After a failed capture or a faulty kernel, it never can again.
    """
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return not _capture_has_failed


def compiled(module: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return `module` compiled for fixed shapes.

    torch's limit on recompiling is raised, since it would stop at the ninth kind of model in a
    grid.
    """
    limits = dict.fromkeys(("cache_size_limit", "accumulated_cache_size_limit"), _MOST_COMPILATIONS)
    function = torch.compile(module, dynamic=False)

    def call(*arguments: Any) -> Tensor:
        with torch._dynamo.config.patch(limits):
            return function(*arguments)

    return call


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    output: Any


class Replayed:
    """Calls `function` by replaying a CUDA graph, with one graph for each form of its arguments.

    Tensors and floats are the graph's inputs. The *form* is the arguments' nesting, the tensors'
    shapes and types, and every other value. `function` must keep its state in tensors, and change
    those in place. The next call overwrites the result.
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
            self._recordings[form] = self._capture(leaves, tree.unflatten)
        recording = self._recordings[form]
        for kept, leaf in zip(recording.inputs, leaves, strict=True):
            if isinstance(leaf, Tensor):
                kept.copy_(leaf)
        recording.graph.replay()
        return recording.output

    def _capture(self, leaves: list[Any], arguments: Callable[[list[Any]], Any]) -> _Recording:
        global _capture_has_failed
        # Collect now, since freeing an earlier run's graph during the capture would make it fail.
        gc.collect()
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self.device)
        inputs = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        try:
            # "thread_local" lets other threads pin the next batches during the capture.
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                return _Recording(graph, inputs, self.function(*arguments(inputs)))
        except Exception as error:
            _capture_has_failed = True
            torch.cuda.set_stream(stream)  # after a failure, torch stays on the capture's stream
            raise CaptureError(
                f"The step could not be captured as a CUDA graph ({error}). run_grid goes on "
                "without a graph by itself. Elsewhere, start Python again and pass capture='off'."
            ) from error

    def _warm_up(self, arguments: tuple[Any, ...]) -> Any:
        """Call the function without a graph, on the stream that will be captured, as torch asks."""
        current = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            result = self.function(*arguments)
        current.wait_stream(self._stream)
        return result
