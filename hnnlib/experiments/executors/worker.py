"""A process of its own, for work that may crash or leave a GPU unusable."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import torch
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

#: A worker with nothing to do exits after this long, so that none outlives a killed grid.
IDLE_SECONDS = 30
_Result = TypeVar("_Result")


class Worker:
    """It starts at its first task, and again after it has died or been stopped.

    Its `number` gives it its turn among the GPUs, as LOCAL_RANK does a rank. With none, it takes
    the GPU that this process would.
    """

    def __init__(self, number: int | None = None, threads: int | None = None) -> None:
        count = str(threads or torch.get_num_threads())
        self._variables = {f"{name}_NUM_THREADS": count for name in ("OMP", "MKL", "OPENBLAS")}
        if number is None and torch.cuda.is_initialized():
            number = torch.cuda.current_device()
        self._variables |= {} if number is None else {"LOCAL_RANK": str(number)}
        self._process: ProcessPoolExecutor | None = None

    def submit(self, function: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        if self._process is None:
            self._process = ProcessPoolExecutor(1, timeout=IDLE_SECONDS, env=self._variables)
        try:
            return self._process.submit(function, *arguments)
        except BrokenProcessPool:
            self.stop()
            return self.submit(function, *arguments)

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Return the function's result. After an error, the next call gets a new process."""
        try:
            return self.submit(function, *arguments).result()
        except BaseException:
            self.stop()
            raise

    def stop(self, *, kill: bool = True) -> None:
        """Without `kill` it ends by itself, and nobody waits while it unloads torch."""
        if self._process is not None:
            self._process.shutdown(wait=kill, kill_workers=kill)
        self._process = None
