"""Training a grid's runs in worker processes on this machine."""

import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

import torch
from joblib.externals.loky import BrokenProcessPool

from hnnlib.experiments.executors.jobs import Failure, Job
from hnnlib.experiments.executors.worker import Worker
from hnnlib.experiments.planning.plan import Sources
from hnnlib.experiments.store.records import Run

# Only workers use it, and they last for one grid.
_worker_sources = Sources()


def run_in_pool(
    jobs: Sequence[Job], workers: int, on_trained: Callable[..., object]
) -> list[Run | Failure]:
    """Train the jobs in order. A worker that crashes, or spoils its GPU, is replaced."""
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
    warnings.filterwarnings("ignore", "A GPU is passed over")  # the grid's own process has said so
    return job.attempt(_worker_sources)


def _outcome(future: Future, job: Job) -> Run | Failure:
    try:
        return future.result()
    except BrokenProcessPool as error:
        cause = " ".join(str(error).split())
        return job.failure(error, f"Its worker was killed or crashed. {cause}")
