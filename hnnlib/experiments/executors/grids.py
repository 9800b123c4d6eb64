"""`run_grid`: return the records of many runs, and train those that have none yet."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from hnnlib.errors import HnnlibError, SettingsError
from hnnlib.experiments.executors.jobs import Failure, Job
from hnnlib.experiments.planning.plan import Plan, Sources
from hnnlib.experiments.planning.validation import Validated, validate
from hnnlib.experiments.runner import checked_plan, warn_of_notes
from hnnlib.experiments.store.records import Run
from hnnlib.experiments.store.results_folder import recorded
from hnnlib.experiments.training import ranks, replay

__all__ = ["Failure", "product", "run_grid"]

_Key = tuple[str, Path]


class _Options(Validated):
    workers: PositiveInt
    executor: Literal["local", "slurm"]
    slurm: dict[str, Any]


def product(**axes: Sequence[Any]) -> list[dict[str, Any]]:
    """Return a dict of settings for every combination of the values, as `run_grid` takes them.

    Args:
        **axes: A list of values for each setting that varies. The last one changes fastest.

    >>> product(c=[0.1, 1], seed=range(2))
    [{'c': 0.1, 'seed': 0}, {'c': 0.1, 'seed': 1}, {'c': 1, 'seed': 0}, {'c': 1, 'seed': 1}]
    """
    for name, values in axes.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise SettingsError(f"The axis {name} must list its values: {name}=[{values!r}].")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def run_grid(
    runs: Iterable[Mapping[str, Any]],
    *,
    workers: int = 1,
    executor: Literal["local", "slurm"] = "local",
    slurm: Mapping[str, Any] | None = None,
    on_trained: Callable[[Run | Failure], object] = lambda _: None,
    **shared: Any,
) -> list[Run | Failure]:
    """Return the record of each of `runs`, in order, after training those that have none.

    Every run is checked before any is trained, and equal runs are trained once. A run that fails is
    returned as a `Failure`, and the others go on.

    Args:
        runs: A dict of settings for each run.
        workers: The number of processes on this machine. They share its threads, and take its GPUs
            in turn. With 1, runs train in the calling process unless they capture a CUDA graph.
        executor: "local" trains on this machine. "slurm" submits each missing run as a job, and
            waits for them all.
        slurm: Parameters for submitit's `AutoExecutor`, such as `timeout_min`, `cpus_per_task`,
            `gpus_per_node` and `slurm_partition`. By default, a job asks for what its run needs.
        on_trained: A function that is called with each newly trained run or `Failure` as it
            arrives. If it raises an exception, the grid stops, and unfinished runs keep their
            checkpoints.
        **shared: Settings for every run that does not give its own.
    """
    options = _check_options(workers, executor, slurm)
    sources = Sources()
    keys: list[_Key] = []
    distinct: dict[_Key, Plan] = {}
    for number, settings in enumerate(runs, 1):
        plan = check_run(number, settings, shared, sources, options.executor == "local")
        keys.append(key := (plan.id, plan.results_dirs[0]))
        distinct[key] = merged(distinct[key], plan) if key in distinct else plan

    outcomes: dict[_Key, Run | Failure] = {}
    for key, plan in distinct.items():
        try:
            if (record := recorded(plan)) is not None:
                outcomes[key] = record
        except HnnlibError as error:
            outcomes[key] = Job.of(plan).failure(error)
    if jobs := {key: Job.of(plan) for key, plan in distinct.items() if key not in outcomes}:
        _, folder = next(iter(jobs))
        train = partial(_train, options=options, sources=sources, folder=folder)
        outcomes |= zip(jobs, _falling_back(train, list(jobs.values()), on_trained), strict=True)

    warn_of_notes(outcome for outcome in outcomes.values() if isinstance(outcome, Run))
    if failures := [outcome for outcome in outcomes.values() if isinstance(outcome, Failure)]:
        count = f"{len(failures)} of {len(outcomes)} runs failed."
        warnings.warn(f"{count} The first: {failures[0].message}", RuntimeWarning, stacklevel=2)
    if unwritten := [run for run in outcomes.values() if isinstance(run, Run) and run.write_errors]:
        count = f"{len(unwritten)} of {len(outcomes)} runs have write_errors."
        first = unwritten[0].write_errors[0]
        warnings.warn(f"{count} The first: {first}", RuntimeWarning, stacklevel=2)
    return [outcomes[key] for key in keys]


def _check_options(workers: int, executor: str, slurm: Mapping[str, Any] | None) -> _Options:
    options = validate(_Options, {"workers": workers, "executor": executor, "slurm": slurm or {}})
    if ranks.launched():
        raise SettingsError(
            "torchrun spreads one run over several processes. Start a grid without it."
        )
    if options.slurm and options.executor != "slurm":
        raise SettingsError("slurm={...} needs executor='slurm'.")
    if options.executor == "slurm" and find_spec("submitit") is None:
        raise SettingsError(
            "executor='slurm' needs submitit, which comes with hnnlib's 'slurm' extra. "
            'In a clone, run: pip install ".[slurm]"'
        )
    if options.workers > 1 and options.executor == "slurm":
        raise SettingsError(
            "workers counts processes on this machine. To limit the jobs that Slurm runs at once, "
            f"pass slurm={{'slurm_array_parallelism': {options.workers}}}."
        )
    return options


def check_run(
    number: int, settings: object, shared: dict[str, Any], sources: Sources, here: bool
) -> Plan:
    """Return the plan of a grid's run. Any error says which run it is about.

    The device is checked only if the run will train `here`, on this machine.
    """
    if not isinstance(settings, Mapping):
        raise SettingsError(
            f"Each run of a grid is a dict of settings, but run {number} is {settings!r}. "
            "hnnlib.experiments.executors.grids.product makes such a list."
        )
    try:
        # A cluster's login node need not have the device that its jobs will use.
        return checked_plan({**shared, **settings}, sources, check_device=here)
    except HnnlibError as error:
        raise type(error)(f"Run {number} of the grid, {dict(settings)}: {error}") from None


def merged(first: Plan, second: Plan) -> Plan:
    """Merge two plans of the same run into one that asks for everything that either does."""
    one, other = first.execution, second.execution
    wanted = {
        "diagnostics": tuple(dict.fromkeys(one.diagnostics + other.diagnostics)),
        "save_model": one.save_model or other.save_model,
        "recompute": one.recompute or other.recompute,
    }
    return replace(second, execution=other.model_copy(update=wanted))


def _falling_back(
    train: Callable[..., list[Run | Failure]], jobs: list[Job], on_trained: Callable[..., object]
) -> list[Run | Failure]:
    """Train the jobs. Any whose CUDA graph broke their process are trained again without one."""
    capturing = {job.id for job in jobs if job.execution.capture != "off"}

    def needs_another_try(outcome: Run | Failure) -> bool:
        return (
            isinstance(outcome, Failure) and outcome.spoilt_its_process and outcome.id in capturing
        )

    def report(outcome: Run | Failure) -> None:
        if isinstance(outcome, Failure) and needs_another_try(outcome):
            message = f"Run {outcome.id} failed in a CUDA graph, and will be trained without one."
            warnings.warn(f"{message} {outcome.message}", RuntimeWarning, stacklevel=2)
        else:
            on_trained(outcome)

    outcomes = dict(enumerate(train(jobs, report)))
    if again := [index for index, outcome in outcomes.items() if needs_another_try(outcome)]:
        outcomes |= zip(
            again, train([jobs[i].uncaptured() for i in again], on_trained), strict=True
        )
    return list(outcomes.values())


def _train(
    jobs: list[Job],
    on_trained: Callable[..., object],
    options: _Options,
    sources: Sources,
    folder: Path,
) -> list[Run | Failure]:
    """Train the jobs on Slurm, in worker processes or in this process, as `options` say."""
    if options.executor == "slurm":
        from hnnlib.experiments.executors.slurm import run_on_slurm

        return run_on_slurm(jobs, options.slurm, folder, on_trained)
    outcomes: list[Run | Failure] = []
    for index, job in enumerate(jobs):
        # A failed capture leaves a process unable to use the GPU, so only workers capture.
        if options.workers > 1 or job.captures or not replay.process_is_sound():
            from hnnlib.experiments.executors.pool import run_in_pool

            return outcomes + run_in_pool(jobs[index:], options.workers, on_trained)
        outcomes.append(job.attempt(sources))
        on_trained(outcomes[-1])
    return outcomes
