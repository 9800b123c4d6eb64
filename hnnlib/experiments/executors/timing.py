"""Estimate how long a run would take, by timing a few of its real steps."""

import time
from collections.abc import Callable
from functools import cache, partial
from itertools import chain, count
from statistics import median
from typing import Any, Literal

import torch

from hnnlib._utils.model_state import preserved
from hnnlib.datasets.batches import Batch, in_order, seeded_generator
from hnnlib.errors import CaptureError
from hnnlib.experiments.diagnostics import make_diagnostics
from hnnlib.experiments.executors.jobs import Job
from hnnlib.experiments.executors.pool import Worker
from hnnlib.experiments.planning.devices import resolve_device
from hnnlib.experiments.planning.plan import Plan, Sources
from hnnlib.experiments.planning.settings import Capture
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.loop import EPOCH_SAMPLES, FINAL_SAMPLES, Monitor
from hnnlib.experiments.training.methods import Stepping, make_stepping
from hnnlib.experiments.training.mixed_precision import autocast, isolated
from hnnlib.experiments.training.replay import WARM_UP_CALLS
from hnnlib.experiments.training.trainer import StageTrainer
from hnnlib.experiments.training.views import load_data
from hnnlib.objectives.base import Evaluation, Objective, Position, Stage
from hnnlib.objectives.episodic import ProtoNet
from hnnlib.optim.curvature import CurvatureLearner

#: A stage is timed over this many steps, or over as many as fit in `PATIENCE` seconds.
TIMED_STEPS = 10
PATIENCE = 2.0

#: The settings that do not change how long a step takes.
_COST_FREE = {"seed", "c", "clip", "lr", "lr_decay", "milestones", "warmup", "weight_decay", "rho"}


def cost_key(plan: Plan) -> tuple[Any, ...]:
    """Return a key that is equal for runs that take equally long."""
    settings = plan.settings
    takes_sam_steps = bool(settings.rho)
    costly = settings.model_dump_json(exclude=_COST_FREE)
    how = plan.execution.device, plan.execution.capture, frozenset(plan.execution.diagnostics)
    return costly, takes_sam_steps, how, plan.request


def estimate_seconds(plan: Plan) -> float:
    """Return the run's estimated time, for its steps, updates of c, evaluations and diagnostics."""
    if not (job := Job.of(plan)).captures:
        return _estimate(plan)
    try:  # in a worker, since a failed capture leaves a process unable to use the GPU
        return _worker().call(_estimate_job, job)
    except CaptureError:
        return _estimate_job(job.uncaptured())


@cache
def _worker() -> Worker:
    return Worker()


def _estimate_job(job: Job) -> float:
    return _estimate(job.plan(Sources()))


def _estimate(plan: Plan) -> float:
    device = resolve_device(plan.execution.device)
    with isolated(device):
        data, _ = load_data(plan, device)
        objective = make_objective(plan.settings, data, device)
        validation, test = _evaluation(objective, "val"), _evaluation(objective, "test")
        stages, monitor = objective.stages(), Monitor(objective)
        blank = Evaluation({"accuracy": 0.0, "nll": 0.0})
        sharpness = _warm(lambda: monitor.measure(stages[-1], blank), device)
        final_samples = min(FINAL_SAMPLES, len(data.train))
        total = validation + test + sharpness * max(final_samples / EPOCH_SAMPLES, 1)
        for diagnostic in make_diagnostics([*plan.execution.diagnostics], plan, objective).values():
            with diagnostic.measuring():
                piece, pieces = diagnostic.piece_of_work(sum(s.schedule.epochs for s in stages))
                total += pieces * _warm(piece, device)
        for stage in stages:
            start, epoch = _epoch(
                objective, stage, make_stepping(plan.settings), plan.execution.capture
            )
            total += start + stage.schedule.epochs * (epoch + validation + sharpness)
    return total


def _epoch(
    objective: Objective, stage: Stage, stepping: Stepping, capture: Capture
) -> tuple[float, float]:
    """Return the one-off time of compiling and capturing, and the time of an epoch's steps."""
    stage.begin()
    trainer, device = StageTrainer(objective, stage, stepping, capture), objective.task.device
    # Updates of c are rare and costly, so they are timed apart from the weights' steps.
    learner, trainer.learner = trainer.learner, None
    generator = seeded_generator("timing")
    batches = chain.from_iterable(stage.batches(epoch, generator) for epoch in count())

    def step() -> Batch:
        batch = next(batches)
        trainer.step(batch, Position(0, stage.learning_rate(0)))
        return batch

    def settle(action: Callable[[], object]) -> float:
        if capture != "compiled" and not trainer.replays:
            return 0.0
        return sum(timed(action, device) for _ in range(WARM_UP_CALLS + 1))

    start, batch = settle(step), step()  # the first one also allocates memory and chooses kernels
    steps: list[float] = []
    while len(steps) < TIMED_STEPS and sum(steps) < PATIENCE:
        steps.append(timed(step, device))
    seconds = median(steps)  # one pause of the garbage collector would swamp a mean
    if learner is not None:
        every = 1
        if isinstance(learner, CurvatureLearner):
            every, learner.every = learner.every, 1
        update = partial(learner.step, batch.x, batch.y)
        with trainer.kernels(), autocast(device, stepping.precision):
            start += settle(update)
            seconds += _warm(update, device) / every
    return start, trainer.steps_per_epoch * seconds


@torch.no_grad()
def _evaluation(objective: Objective, name: Literal["val", "test"]) -> float:
    """Return the estimated time of one evaluation on the named split."""
    model, task = objective.model, objective.task
    if (split := task.data.val if name == "val" else task.data.test) is None:
        return 0.0
    with preserved(model, training=False):
        x, _ = next(in_order(split, task.device))
        backbone = _warm(lambda: model.features(next(in_order(split, task.device))[0]), task.device)
        if not isinstance(objective, ProtoNet):
            features = model.features(x)
            head = _warm(lambda: model.head(features), task.device)
            return (backbone + head) * len(split) / len(x)
        # The backbone sees each sample once, and the head sees it in every episode that holds it.
        episodes = objective.evaluation_episodes(name)
        few = model.features(x[:1]).expand(*episodes[:TIMED_STEPS].shape, -1).contiguous()
        head = _warm(lambda: model.head(few), task.device)
        return backbone * len(episodes.unique()) / len(x) + head * len(episodes) / len(few)


def _warm(action: Callable[[], object], device: torch.device) -> float:
    """Return the time of a second call, or of the first if it is too slow to repeat."""
    first = timed(action, device)
    return first if first > PATIENCE else timed(action, device)


def timed(action: Callable[[], object], device: torch.device) -> float:
    """Return the seconds that `action` takes, including its work on the device."""
    start = _clock(device)
    action()
    return _clock(device) - start


def _clock(device: torch.device) -> float:
    if device.type != "cpu":
        torch.get_device_module(device).synchronize()  # wait for the queued kernels
    return time.perf_counter()
