"""Training a grid's runs in worker processes on this machine."""

import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

import torch
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from hnnlib.experiments.executors.jobs import Failure, Job
from hnnlib.experiments.planning.plan import Sources
from hnnlib.experiments.store.records import Run

#: A worker with nothing to do exits after this long, so that none outlives a killed grid.
IDLE_SECONDS = 30

# Only workers use it, and they last for one grid.
_worker_sources = Sources()


def run_in_pool(
    jobs: Sequence[Job], workers: int, on_trained: Callable[..., object]
) -> list[Run | Failure]:
    """Each worker has a pool of its own, since a death fails all the jobs of the pool it is in."""
    workers = min(workers, len(jobs))
    threads = max(1, torch.get_num_threads() // workers)
    pools = [_start_worker(worker, threads) for worker in range(workers)]
    waiting, idle = deque(enumerate(jobs)), list(range(workers))
    running: dict[Future, tuple[int, int]] = {}
    outcomes: dict[int, Run | Failure] = {}
    try:
        while waiting or running:
            while waiting and idle:
                (index, job), worker = waiting.popleft(), idle.pop()
                try:
                    future = pools[worker].submit(_attempt, job)
                except BrokenProcessPool:
                    pools[worker].shutdown()
                    pools[worker] = _start_worker(worker, threads)
                    future = pools[worker].submit(_attempt, job)
                running[future] = index, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, worker = running.pop(future)
                outcomes[index] = _outcome(future, jobs[index])
                idle.append(worker)
                on_trained(outcomes[index])
    finally:
        for pool in pools:
            # An idle worker takes a second to unload torch, which nobody need wait for.
            pool.shutdown(wait=bool(running), kill_workers=bool(running))
    return [outcomes[index] for index in range(len(jobs))]


def _start_worker(number: int, threads: int) -> ProcessPoolExecutor:
    """LOCAL_RANK gives it its turn among the GPUs, as it does a rank."""
    limits = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
    return ProcessPoolExecutor(1, timeout=IDLE_SECONDS, env=limits | {"LOCAL_RANK": str(number)})


def _attempt(job: Job) -> Run | Failure:
    warnings.filterwarnings("ignore", "A GPU is passed over")  # the grid's own process has said so
    return job.attempt(_worker_sources)


def _outcome(future: Future, job: Job) -> Run | Failure:
    try:
        return future.result()
    except BrokenProcessPool as error:
        cause = " ".join(str(error).split())
        return job.failure(error, f"Its worker was killed or crashed. {cause}")
