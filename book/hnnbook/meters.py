"""Measuring the time and memory of training steps."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from hnnlib.datasets.data import Data
from hnnlib.experiments.executors.timing import timed
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.trainer import StageTrainer
from hnnlib.objectives.base import Position

CPU = torch.device("cpu")


def stepper(
    settings: dict[str, Any], data: Data, device: torch.device = CPU
) -> Callable[[], object]:
    """Return a function that takes one step of the training loop, on a new model."""
    plan = make_plan(settings)
    objective, stepping = make_objective(plan.settings, data, device), make_stepping(plan.settings)
    trainer = StageTrainer(objective, objective.stages()[0], stepping, plan.execution.capture)
    batches = cycle(trainer.stage.batches(0, torch.Generator().manual_seed(0)))
    return lambda: trainer.step(next(batches), Position(epoch=0, lr=0.05))


def take_turns(
    calls: Mapping[str, Callable[[], object]], rounds: int, device: torch.device = CPU
) -> dict[str, list[float]]:
    """The seconds of each call in each round. Taking turns spreads any drift over them all."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            seconds[name].append(timed(call, device))
    return seconds


def peak_tensor_bytes(call: Callable[[], object], device: torch.device = CPU) -> int:
    """The most that `call` has allocated at once. A process's size would dilute a ratio."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        events = json.loads(path.read_bytes())["traceEvents"]
    changes = sorted((e["ts"], e["args"]["Bytes"]) for e in events if e["name"] == "[memory]")
    held = peak = 0
    for _, change in changes:
        held += change
        peak = max(peak, held)
    return peak
