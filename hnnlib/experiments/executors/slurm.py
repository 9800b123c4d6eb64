"""Train a grid's runs as Slurm job arrays, through submitit."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from signal import SIG_DFL, SIG_IGN, SIGCHLD, SIGTERM, SIGUSR2, signal
from typing import Any

import submitit
from submitit.core.utils import DelayedSubmission, FailedJobError, UncompletedJobError

from hnnlib.datasets.sources import SOURCES
from hnnlib.errors import SettingsError
from hnnlib.experiments.executors.jobs import Failure, Job
from hnnlib.experiments.planning.plan import Sources
from hnnlib.experiments.store.checkpoints import CHECKPOINT
from hnnlib.experiments.store.formats import read_tensors
from hnnlib.experiments.store.records import Run
from hnnlib.experiments.store.storage import make_untracked

DEFAULTS = {"cluster": "slurm", "name": "hnnlib", "timeout_min": 60, "slurm_max_num_timeout": 1000}
#: The seconds between looks at the queue. A shared file system gets as long to show a result.
QUEUE_SECONDS = 30
#: For each resource, a pattern for the options with which a user may have asked for it already.
_SPELLINGS = {"gpus_per_node": "(num_)?gpus|gres=.*gpu", "cpus_per_task": "cpus", "mem_gb": "mem"}


class _Requeueable:
    """The function that a Slurm job runs. If Slurm stops the job, it is queued again.

    `steps` holds the training step that the run had reached at each earlier stop.
    """

    def __call__(self, job: Job, steps: tuple[int, ...] = ()) -> Run | Failure:
        # Slurm also signals the processes that load images, and they must not requeue the job.
        os.register_at_fork(after_in_child=lambda: signal(SIGUSR2, SIG_IGN))
        # SIGTERM kills those processes, and torch's SIGCHLD handler would then raise an error at
        # an arbitrary point. So on SIGTERM, remove that handler and note that the job is ending.
        endings: list[object] = []
        signal(SIGTERM, lambda *_: endings.append(signal(SIGCHLD, SIG_DFL)))
        outcome = job.attempt(Sources(), resume=bool(steps))
        if endings and isinstance(outcome, Failure):
            raise SystemExit(outcome.message)  # leave no result, since the job may run again
        return outcome

    def checkpoint(self, job: Job, steps: tuple[int, ...] = ()) -> DelayedSubmission:
        """Return the job to queue in place of this one. submitit calls this when Slurm stops it."""
        path = job.checkpoint if job.checkpoint and job.checkpoint.exists() else None
        step = read_tensors(path, CHECKPOINT)[0]["attempts"][-1]["step"] if path else 0
        if (0, *steps).count(step) >= 4:
            raise UncompletedJobError(
                "The job was stopped 4 times with no progress. Raise timeout_min."
            )
        return DelayedSubmission(self, job, (*steps, step))


def run_on_slurm(
    jobs: Sequence[Job],
    parameters: Mapping[str, Any],
    results_dir: Path,
    on_trained: Callable[..., object],
) -> list[Run | Failure]:
    """Submit the jobs, wait for them, and return their outcomes in order.

    If the wait is interrupted, the jobs are cancelled.
    """
    logs = make_untracked(results_dir / "slurm")
    options = _executor(parameters, logs).parameters
    after = [options["dependency"]] if "dependency" in options else []
    handles: dict[int, submitit.Job] = {}
    try:
        for needs, numbers in _arrays(jobs, options):
            executor = _executor({**needs, **parameters}, logs)
            executor.parameters["dependency"] = ",".join(after) or None
            array = executor.map_array(_Requeueable(), [jobs[number] for number in numbers])
            handles.update(zip(numbers, array, strict=True))
            # Slurm limits each array on its own, so the arrays must run one after another.
            if len(jobs) > options.get("array_parallelism", 256):
                after.append(f"afterany:{array[0].job_id.partition('_')[0]}")
        outcomes = []
        for number, job in enumerate(jobs):
            outcomes.append(_outcome(handles[number], job))
            on_trained(outcomes[-1])
        return outcomes
    except BaseException as error:
        for handle in handles.values():
            handle.cancel(check=False)
        if isinstance(error, FailedJobError):
            raise SettingsError(f"Slurm refused the grid: {error}") from None
        raise


def _arrays(jobs: Sequence[Job], options: dict[str, Any]) -> Iterator[tuple[dict, list[int]]]:
    """Group the jobs into arrays, and yield each array's resources and its jobs' indices.

    Jobs share an array if they need the same resources, up to the cluster's limit on an array's
    size. Resources that the user's `options` already set are left out.
    """
    config = subprocess.getoutput("scontrol show config")
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks) *= *(\d+)", config)
    longest = min(map(int, limits), default=1001) or 1  # 0 forbids arrays
    listing = subprocess.getoutput("sinfo --all --exact --noheader -o '%P %c %m %G'")
    # sinfo marks the default partition with a star.
    names = re.escape(options.get("partition", "")).replace(",", "|") or r"\S+\*"
    nodes = re.findall(rf"^(?:{names})\*? (\d+) (\d+) (.*)", listing, re.MULTILINE)
    said = [f"{k}={v}" for k, v in (options | options.get("additional_parameters", {})).items()]
    left_open = [k for k, form in _SPELLINGS.items() if not any(re.match(form, s) for s in said)]
    groups: dict[tuple, list[int]] = {}
    for number, job in enumerate(jobs):
        groups.setdefault(tuple(map(_needs(job, nodes).get, left_open)), []).append(number)
    for amounts, numbers in groups.items():
        for start in range(0, len(numbers), longest):
            yield dict(zip(left_open, amounts, strict=True)), numbers[start : start + longest]


def _needs(job: Job, nodes: list[tuple[str, str, str]]) -> dict[str, float]:
    """Return the CPUs, GPUs and memory to ask for, within what the largest of `nodes` has.

    Each node is its CPUs, megabytes and GPUs, as `sinfo` lists them.
    """
    kind, _, index = job.execution.device.partition(":")
    cpus, memory = (8, 32.0) if job.streams else (1, 16.0)
    gpu_nodes = [node for node in nodes if "gpu" in node[2] and kind in ("auto", "cuda")]
    if largest := max(gpu_nodes or nodes, key=lambda node: int(node[0]), default=None):
        cpus, memory = min(cpus, int(largest[0])), min(memory, int(largest[1]) / 1024)
    needs: dict[str, float] = {"cpus_per_task": cpus}
    if gpu_nodes or kind == "cuda":
        needs["gpus_per_node"] = int(index or 0) + 1
        if job.streams or job.settings.dataset in SOURCES:  # a user's arrays may be of any size
            needs["mem_gb"] = memory
    return needs


def _executor(parameters: Mapping[str, Any], logs: Path) -> submitit.AutoExecutor:
    """Return submitit's executor with these parameters, or raise SettingsError."""
    given: dict[str, Any] = {**DEFAULTS, **parameters}
    extra = dict(given.pop("slurm_additional_parameters", None) or {})
    for name, value in (*given.items(), *extra.items()):
        if re.fullmatch(r"(slurm_)?(nodes|n?tasks.*)", name) and value not in (None, 1, "1"):
            raise SettingsError("A grid's run is one task on one node. Use torchrun for more.")
    early = r"cluster|\w+_(python|max_num_timeout|max_pickle_size_gb)"
    creation = {name: given.pop(name) for name in list(given) if re.fullmatch(early, name)}
    try:
        executor = submitit.AutoExecutor(logs, **creation)
        executor.update_parameters(**given, slurm_additional_parameters=extra)
        options = executor.parameters  # under sbatch's names, however they were spelt
        options |= {k: extra.pop(k) for k in {"time", "dependency", "partition"} & extra.keys()}
        if "time" in options:
            options["time"] = _minutes(str(options["time"]))  # submitit's requeue multiplies it
            # The checkpoint waits for the next step, which may come after a validation.
            options.setdefault("signal_delay_s", min(300, 15 * options["time"]))
    except RuntimeError as error:
        raise SettingsError(f"executor='slurm' needs Slurm on this machine. {error}") from None
    except (NameError, ValueError, AssertionError) as error:  # submitit refused a parameter
        raise SettingsError(f"slurm={dict(parameters)} is not valid: {error}") from None
    return executor


def _minutes(limit: str) -> int:
    """Return a Slurm time limit in minutes, rounded up.

    Slurm writes one as minutes[:seconds], hours:minutes:seconds or days-hours[:minutes[:seconds]].
    """
    days, _, clock = re.sub("(?i)unlimited|infinite", "0", limit).rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    hours, minutes, seconds, *_ = (*parts, 0, 0) if days or len(parts) > 2 else (0, *parts, 0)
    return 1440 * int(days or 0) + 60 * hours + minutes + (seconds + 59) // 60


def _outcome(handle: submitit.Job, job: Job) -> Run | Failure:
    try:
        if isinstance(handle, submitit.SlurmJob):
            _wait(handle)
        return handle.result()
    except UncompletedJobError as error:
        message = f"Job {handle.job_id} ended with no result. Its log is {handle.paths.stderr}."
        return job.failure(error, message)


def _wait(handle: submitit.Job) -> None:
    """Wait for the job's result, or raise UncompletedJobError if it leaves the queue without one.

    submitit's own wait relies on `sacct`. On a cluster without accounting, it would wait for a dead
    job for ever.
    """
    result, absent, looked = handle.paths.result_pickle, False, time.monotonic()
    while not result.exists():
        if (now := time.monotonic()) - looked >= QUEUE_SECONDS:
            failed, queue = subprocess.getstatusoutput('squeue -a --array -h -o %i -u "$(id -un)"')
            gone = not failed and handle.job_id not in queue.split()
            listed = result in result.parent.iterdir()  # listing renews NFS's cache of the folder
            if gone and absent and not listed:
                raise UncompletedJobError(f"Job {handle.job_id} is no longer in the queue.")
            absent, looked = gone, now
        time.sleep(min(1, QUEUE_SECONDS))
