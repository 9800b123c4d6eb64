"""The throughput of a grid on two workers, against one process on one thread.

Each side is a whole call of `run_grid` in a scratch folder, so the pool's start-up counts against
the workers. It needs two idle cores.
"""

import tempfile
import time
from typing import Any

import torch

import hnnlib
from hnnlib.experiments.executors.grids import product

TARGET = 1.7
#: Digits need no download. A fixed c keeps the work the same whatever the learner's defaults are.
SETTINGS = {"dataset": "digits", "backbone": "convnet", "method": "sam", "device": "cpu"}


def measure(runs: int = 8, epochs: int = 32) -> dict[str, Any]:
    """The seconds that one grid takes on one worker and on two, and their `ratio`."""
    grid = product(seed=range(runs), epochs=[epochs])
    _time_grid([{"epochs": 1}], workers=1)  # this process's own imports are not part of a grid
    one, alone = _time_grid(grid, workers=1)
    two, pooled = _time_grid(grid, workers=2)
    if [run.metrics for run in pooled] != [run.metrics for run in alone]:
        raise RuntimeError("The workers' results differ from those of a single process.")
    return {
        "settings": SETTINGS | {"epochs": epochs},
        "runs": runs,
        "one_worker_seconds": one,
        "two_workers_seconds": two,
        # Starting the workers, and one waiting for the other at the end.
        "two_workers_overhead_seconds": two - sum(run.provenance["seconds"] for run in pooled) / 2,
        "ratio": one / two,
        "target": TARGET,
    }


def _time_grid(grid: list[dict[str, Any]], workers: int) -> tuple[float, list[Any]]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # which also gives each worker one
    try:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            records = hnnlib.run_grid(grid, workers=workers, results_dir=folder, **SETTINGS)
            return time.perf_counter() - start, records
    finally:
        torch.set_num_threads(threads)
