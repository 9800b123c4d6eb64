"""CUDA graphs on a CPU: a graph repeats its kernels on the same memory, and runs no Python."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hnnlib.experiments.training import replay

aten = torch.ops.aten
#: A read of a value, or a shape that depends on one, and a tensor made from the host's data.
WAITS = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select}
UPLOADS = {aten.lift_fresh}


class Waits(TorchDispatchMode):
    """Lists the operations at which a GPU's host would wait."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket in WAITS:
            self.seen.append(func)
        return func(*args, **kwargs or {})


def aliases(tree):
    """torch's pytree functions would take most of a replay's time."""
    if isinstance(tree, list | tuple):
        return [aliases(branch) for branch in tree]
    if isinstance(tree, dict):
        return {name: aliases(branch) for name, branch in tree.items()}
    return tree.data if isinstance(tree, torch.Tensor) else tree


def overwrite(old, new):
    if isinstance(old, list):
        for pair in zip(old, new, strict=True):
            overwrite(*pair)
    elif isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
        old.copy_(new)


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels, self.replays = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket not in WAITS | UPLOADS, f"{func} cannot be captured"
        given = aliases((args, kwargs or {}))
        result = func(*args, **kwargs or {})
        if func.namespace == "aten":
            self.kernels.append((func, given, aliases(result)))
        return result

    def replay(self):
        self.replays += 1
        if self.replays == 1:  # unlike a real capture, ours has run the kernels
            return
        for func, given, kept in self.kernels:
            args, kwargs = aliases(given)
            overwrite(kept, func(*args, **kwargs))


def install(monkeypatch):
    """Returns the list that will hold the graphs."""
    graphs, stream = [], SimpleNamespace(wait_stream=lambda other: None)
    fakes = {
        "CUDAGraph": lambda: graphs.append(Graph()) or graphs[-1],
        "graph": lambda graph, *_: graph,
        "graph_pool_handle": lambda: None,
        "Stream": lambda device: stream,
        "current_stream": lambda device: stream,
        "set_stream": lambda chosen: vars(stream).update(was_restored=chosen is stream),
        "is_initialized": lambda: False,
        "stream": lambda _: nullcontext(),
    }
    own_torch = SimpleNamespace(cuda=SimpleNamespace(**fakes), full=torch.full)
    monkeypatch.setattr(replay, "torch", own_torch)
    monkeypatch.setattr(replay, "can_capture", lambda device: True)
    monkeypatch.setattr(replay, "_capture_has_failed", False)
    return graphs
