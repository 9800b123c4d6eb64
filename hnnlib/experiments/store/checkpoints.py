"""Checkpoints, from which a killed run goes on as if it had not been."""

import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from hnnlib._utils import distributed
from hnnlib._utils.files import write_failure
from hnnlib.experiments.store.formats import Format, read_tensors, write_tensors
from hnnlib.experiments.store.provenance import current_code
from hnnlib.experiments.training import ranks
from hnnlib.experiments.training.state import Snapshot

CHECKPOINT = Format(
    "checkpoint",
    2,
    "Delete it, or pass recompute=True, to train from the start.",
    {1: lambda fields: fields},  # the defaults of a snapshot's new fields mean an epoch's end
)
#: Within an epoch, checkpoints are no nearer than this many seconds.
LEAST_INTERVAL = 60.0
#: How Slurm warns a job that it is about to be stopped.
_WARNINGS = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


def discard_checkpoint(path: Path) -> None:
    """Remove it, with any half-written ones that kills have left."""
    for file in (path, *path.parent.glob(f".{path.name}.*.tmp")):
        file.unlink(missing_ok=True)


def _alone() -> bool:
    """Several ranks agree on their state only at an epoch's end."""
    return distributed.world_size() == 1


class Checkpoints:
    """A run's one checkpoint, rewritten after each `interval` seconds, and on a signal."""

    def __init__(
        self, path: Path, interval: float, diagnostics: Mapping[str, Stateful], kernels: str
    ) -> None:
        self.path, self.interval, self.diagnostics = path, interval, diagnostics
        self.kernels, self.code = kernels, current_code()
        #: The last step, the duration, the number of ranks and the kernels of each earlier attempt.
        self.attempts: list[dict[str, Any]] = []
        self._started = self._written = time.perf_counter()
        #: Calls of signal handlers that wait for a checkpoint.
        self._held: list[Callable[[], object]] = []

    def restore(self, objective: nn.Module) -> Snapshot | None:
        """Load the objective and the diagnostics, if there is a checkpoint that serves them."""
        found = ranks.from_first(
            lambda: read_tensors(self.path, CHECKPOINT) if self.path.exists() else None
        )
        if found is None:
            return None
        fields, tensors = found
        if fields.get("id") != self.path.stem:
            raise CHECKPOINT.damaged(self.path, f"it belongs to run {fields.get('id')}")
        with self.loading():
            snapshot = Snapshot(**unpack(fields["snapshot"], tensors))
            gathered = unpack(fields["diagnostics"], tensors)
            following = {name: d for name, d in self.diagnostics.items() if d.state_dict()}
            if following.keys() - gathered.keys():  # it has to see the epochs that are over
                return None
            objective.load_state_dict(snapshot.objective)
            for name, diagnostic in following.items():
                diagnostic.load_state_dict(gathered[name])
            self.attempts = fields["attempts"]
        return snapshot

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Blame the file for state that does not fit what it is loaded into."""
        try:
            yield
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise CHECKPOINT.damaged(self.path, f"it does not fit the run: {error}") from None

    @contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Hold the handlers of Slurm's warnings, such as submitit's, until the next checkpoint."""
        allowed = _alone() and threading.current_thread() is threading.main_thread()
        handlers = {n: own for n in _WARNINGS if allowed and callable(own := signal.getsignal(n))}

        def hold(number: int, frame: Any) -> None:
            self._held.append(partial(handlers[signal.Signals(number)], number, frame))

        try:
            for number in handlers:
                signal.signal(number, hold)
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            self._release()

    def _release(self) -> None:
        while self._held:
            self._held.pop(0)()

    def due(self, within_epoch: bool = False) -> bool:
        waited = time.perf_counter() - self._written
        if not within_epoch:
            return distributed.rank() == 0 and (bool(self._held) or waited >= self.interval)
        return _alone() and (bool(self._held) or waited >= max(self.interval, LEAST_INTERVAL))

    def write(self, snapshot: Snapshot) -> None:
        tensors: dict[str, Tensor] = {}
        attempt = {
            "step": snapshot.history["steps"],
            "seconds": round(time.perf_counter() - self._started, 2),
            "ranks": distributed.world_size(),
            "kernels": self.kernels,
        }
        fields = {
            "id": self.path.stem,
            "code": self.code,
            "attempts": [*self.attempts, attempt],
            "snapshot": pack(vars(snapshot), tensors),
            "diagnostics": pack({n: d.state_dict() for n, d in self.diagnostics.items()}, tensors),
        }
        try:
            write_tensors(self.path, CHECKPOINT, fields, tensors)
        except FileNotFoundError:
            pass  # without locks, another process may finish the run and clear this write away
        except OSError as error:
            cause = write_failure("a checkpoint", self.path, error)
            warnings.warn(f"{cause} Training goes on.", RuntimeWarning, stacklevel=1)
        self._written = time.perf_counter()
        self._release()


def pack(value: Any, tensors: dict[str, Tensor]) -> Any:
    """JSON in which an object tags what JSON lacks. Tensors are moved to `tensors`.

    >>> tensors = {}
    >>> pack({0: (torch.ones(1), math.inf)}, tensors)
    {'dict': [[0, {'tuple': [{'tensor': '0'}, {'float': 'inf'}]}]]}
    >>> unpack(_, tensors)
    {0: (tensor([1.]), inf)}
    """
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value
        # The layout decides which kernel runs, and so the last bit of the result.
        last = not value.is_contiguous() and value.is_contiguous(memory_format=torch.channels_last)
        return {"channels_last" if last else "tensor": name}
    if isinstance(value, Mapping):
        return {"dict": [[pack(key, tensors), pack(item, tensors)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": pack(list(value), tensors)}
    if isinstance(value, list):
        return [pack(item, tensors) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"A checkpoint holds tensors and plain values, not a {type(value).__name__}.")


def unpack(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    match value:
        case {"tensor": name}:
            return tensors[name]
        case {"channels_last": name}:
            return tensors[name].contiguous(memory_format=torch.channels_last)
        case {"dict": pairs}:
            return {unpack(key, tensors): unpack(item, tensors) for key, item in pairs}
        case {"tuple": items}:
            return tuple(unpack(items, tensors))
        case {"float": text}:
            return float(text)
        case list():
            return [unpack(item, tensors) for item in value]
    return value
