"""Worker processes on this machine, and the training of a grid's runs in them."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

import torch
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor, process_executor

from hnnlib.experiments.executors.jobs import Failure, Job
from hnnlib.experiments.planning.plan import Sources
from hnnlib.experiments.store.records import Run

#: An idle worker exits after this many seconds, so that none outlives a grid that was killed.
IDLE_SECONDS = 30
_Result = TypeVar("_Result")
#: A worker's cache of data sets. It cannot go stale, since workers last for only one grid.
_worker_sources = Sources()


class Worker:
    """A separate process, for work that may crash or leave a process unable to use the GPU.

    The process starts with its first task, and starts again after it has died or been stopped.
    Workers take the GPUs in turn by their `number`, as ranks do by LOCAL_RANK. With no number, a
    worker takes this process's GPU.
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
            self._process = ProcessPoolExecutor(
                1, timeout=IDLE_SECONDS, initializer=_allow_growth, env=self._variables
            )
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
        """End the process. Without `kill`, it is left to exit by itself, and nothing waits."""
        if self._process is not None:
            self._process.shutdown(wait=kill, kill_workers=kill)
        self._process = None


def _allow_growth() -> None:
    """Stop loky from replacing a worker that has grown by 300 MB, as loading GPU kernels does."""
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf


def run_in_pool(
    jobs: Sequence[Job], workers: int, on_trained: Callable[..., object]
) -> list[Run | Failure]:
    """Train the jobs in worker processes, and return their outcomes in order.

    A worker that crashes, or can no longer use its GPU, is replaced.
    """
    count = min(workers, len(jobs))
    threads = max(1, torch.get_num_threads() // count)
    team = [Worker(number if workers > 1 else None, threads) for number in range(count)]
    waiting, idle = deque(enumerate(jobs)), team.copy()
    running: dict[Future, tuple[int, Worker]] = {}
    outcomes: dict[int, Run | Failure] = {}
    try:
        while waiting or running:
            while waiting and idle:
                (index, job), worker = waiting.popleft(), idle.pop()
                running[worker.submit(_attempt, job)] = index, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, worker = running.pop(future)
                outcome = outcomes[index] = _outcome(future, jobs[index])
                if isinstance(outcome, Failure) and outcome.spoilt_its_process:
                    worker.stop()
                idle.append(worker)
                on_trained(outcome)
    finally:
        for worker in team:
            worker.stop(kill=bool(running))
    return [outcomes[index] for index in range(len(jobs))]


def _attempt(job: Job) -> Run | Failure:
    warnings.filterwarnings("ignore", "A GPU is not used")  # the calling process has already warned
    return job.attempt(_worker_sources)


def _outcome(future: Future, job: Job) -> Run | Failure:
    try:
        return future.result()
    except BrokenProcessPool as error:
        cause = " ".join(str(error).split())
        return job.failure(error, f"Its worker was killed or crashed. {cause}")
