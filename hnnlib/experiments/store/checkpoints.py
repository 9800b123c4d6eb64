"""Checkpoints, from which a killed run continues as if it had not been stopped."""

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
    {1: lambda fields: fields},  # format 2 only added fields, whose defaults suit format 1
)
#: Within an epoch, checkpoints are at least this many seconds apart.
LEAST_INTERVAL = 60.0
#: The signals with which Slurm warns a job that it is about to be stopped.
_WARNINGS = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


def discard_checkpoint(path: Path) -> None:
    """Remove the checkpoint, and any half-written copies that a killed process has left."""
    for file in (path, *path.parent.glob(f".{path.name}.*.tmp")):
        file.unlink(missing_ok=True)


def _alone() -> bool:
    """Return whether there is only one rank.

    Several ranks share one state only at the end of an epoch, so only then can they write it.
    """
    return distributed.world_size() == 1


class Checkpoints:
    """Writes and restores a run's one checkpoint file.

    The file is rewritten every `interval` seconds, and when Slurm warns that the job will be
    stopped.
    """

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
        """Load the checkpoint into the objective and the diagnostics, and return its snapshot.

        It returns None if there is no checkpoint, or if a newly requested diagnostic has to see the
        epochs that are already over.
        """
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
            if following.keys() - gathered.keys():
                return None
            objective.load_state_dict(snapshot.objective)
            for name, diagnostic in following.items():
                diagnostic.load_state_dict(gathered[name])
            self.attempts = fields["attempts"]
        return snapshot

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Report an error in loading state within the block as a damaged checkpoint."""
        try:
            yield
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise CHECKPOINT.damaged(self.path, f"it does not fit the run: {error}") from None

    @contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Delay the handlers of Slurm's warning signals until a checkpoint has been written.

        submitit's handler queues the job again and exits, which would lose the steps since the last
        one.
        """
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
        """Return whether this process should write a checkpoint now."""
        waited = time.perf_counter() - self._written
        if not within_epoch:
            return distributed.rank() == 0 and (bool(self._held) or waited >= self.interval)
        return _alone() and (bool(self._held) or waited >= max(self.interval, LEAST_INTERVAL))

    def write(self, snapshot: Snapshot) -> None:
        """Replace the checkpoint. If that fails, warn and let training go on."""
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
    """Return a nested `state_dict` as strict JSON values, and add its tensors to `tensors`.

    A value that JSON lacks becomes an object whose one key names its type.

    >>> tensors = {}
    >>> pack({0: (torch.ones(1), math.inf)}, tensors)
    {'dict': [[0, {'tuple': [{'tensor': '0'}, {'float': 'inf'}]}]]}
    >>> unpack(_, tensors)
    {0: (tensor([1.]), inf)}
    """
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value
        # Keep the memory layout: it decides which kernel runs, and so how results are rounded.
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
    """Return the value that `pack` was given."""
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
