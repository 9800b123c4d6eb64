"""Training a grid's runs as a Slurm job array, through submitit."""

import getpass
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from hnnlib.errors import SettingsError
from hnnlib.experiments.executors.jobs import Failure, Job
from hnnlib.experiments.planning.plan import Sources
from hnnlib.experiments.store.records import Run
from hnnlib.experiments.store.storage import make_untracked

DEFAULTS = {"cluster": "slurm", "name": "hnnlib", "timeout_min": 60}
#: The time between looks at the queue, which is also a shared file system's time to catch up.
QUEUE_SECONDS = 30


class _Requeueable:
    """A job that submitit puts back in the queue when it is pre-empted or out of time."""

    def __call__(self, job: Job, resume: bool = False) -> Run | Failure:
        return job.attempt(Sources(), resume=resume)

    def checkpoint(self, job: Job, resume: bool = False) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self, job, resume=True)


def run_on_slurm(
    jobs: Sequence[Job], parameters: Mapping[str, Any], results_dir: Path
) -> list[Run | Failure]:
    executor = _executor(parameters, make_untracked(results_dir / "slurm"))
    try:
        submitted = executor.map_array(_Requeueable(), jobs)
    except FailedJobError as error:
        raise SettingsError(f"Slurm refused the grid: {error}") from None
    try:
        return [_outcome(handle, job) for handle, job in zip(submitted, jobs, strict=True)]
    except KeyboardInterrupt:
        for handle in submitted:
            handle.cancel(check=False)
        raise


def _executor(parameters: Mapping[str, Any], logs: Path) -> submitit.AutoExecutor:
    given: dict[str, Any] = {**DEFAULTS, **parameters}
    if given.get("nodes", 1) != 1 or given.get("tasks_per_node", 1) != 1:
        raise SettingsError("Each run of a grid is one task on one node. Use torchrun for more.")
    creation = {
        name: given.pop(name) for name in ("cluster", "slurm_max_num_timeout") & given.keys()
    }
    try:
        executor = submitit.AutoExecutor(logs, **creation)
        executor.update_parameters(**given)
    except RuntimeError as error:
        raise SettingsError(f"executor='slurm' needs Slurm on this machine. {error}") from None
    except (NameError, ValueError, AssertionError) as error:  # how submitit refuses a parameter
        raise SettingsError(f"slurm={dict(parameters)} is not valid: {error}") from None
    return executor


def _outcome(handle: submitit.Job, job: Job) -> Run | Failure:
    try:
        if isinstance(handle, submitit.SlurmJob):
            _wait(handle)
        return handle.result()
    except UncompletedJobError as error:
        message = f"Job {handle.job_id} ended with no result. Its log is {handle.paths.stderr}."
        return job.failure(error, message)


def _wait(handle: submitit.Job) -> None:
    """submitit asks sacct, so without Slurm's accounting it would await a dead job for ever."""
    result, absent, looked = handle.paths.result_pickle, False, time.monotonic()
    while not result.exists():
        if time.monotonic() - looked >= QUEUE_SECONDS:
            was_absent, absent, looked = absent, _left_queue(handle.job_id), time.monotonic()
            listed = result in result.parent.iterdir()  # listing renews NFS's cache of the folder
            if absent and was_absent and not listed:
                raise UncompletedJobError(f"Job {handle.job_id} is no longer in the queue.")
        time.sleep(min(1, QUEUE_SECONDS))


def _left_queue(job_id: str) -> bool:
    """False also while the controller does not answer."""
    command = ["squeue", "--all", "--array", "--noheader", "-o", "%i", "-u", getpass.getuser()]
    queue = subprocess.run(command, capture_output=True, text=True, check=False)
    return queue.returncode == 0 and job_id not in queue.stdout.split()
