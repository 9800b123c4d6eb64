"""What learning the curvature costs: `learned` against `sam`, and `economy` against plain SGD."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import torch

from benchmarks.meters import peak_tensor_bytes, take_turns
from hnnlib.datasets.data import Data
from hnnlib.experiments.assembly import make_objective
from hnnlib.experiments.data import load_data
from hnnlib.experiments.loop import StageTrainer
from hnnlib.experiments.plan import make_plan
from hnnlib.objectives.base import Position

CPU = torch.device("cpu")
SETTINGS = {"dataset": "cifar100", "train_size": 2000, "batch_size": 64}
ARMS: dict[str, dict[str, Any]] = {
    "sgd": {"method": "sgd"},
    "sam": {"method": "sam"},
    "learned": {"method": "learned"},
    "economy": {"method": "learned", "economy": True},
}
#: Multiples of 40, so that every arm goes through whole periods of SAM and of the learner.
STEPS = {"convnet": 120, "resnet32": 40}


def measure(settings: dict[str, Any] = SETTINGS, steps: dict[str, int] = STEPS) -> dict[str, Any]:
    networks = [_measure_network(settings | {"backbone": name}, n) for name, n in steps.items()]
    return {"settings": settings, "networks": networks}


def _measure_network(settings: dict[str, Any], steps: int) -> dict[str, Any]:
    data, _ = load_data(make_plan(settings), CPU)
    steppers = {name: _stepper(settings | arm, data) for name, arm in ARMS.items()}
    take_turns(steppers, 1)  # the first step allocates, and picks its kernels
    seconds = take_turns(steppers, steps)

    def peak(method: str) -> int:
        def two_steps() -> None:  # momentum exists from the second
            step = _stepper(settings | {"method": method, "learner_options": {"every": 1}}, data)
            step(), step()

        return peak_tensor_bytes(two_steps)

    return {
        "backbone": settings["backbone"],
        "steps": steps,
        "seconds": {name: sum(values) / steps for name, values in seconds.items()},
        "peak_bytes": {method: peak(method) for method in ("sam", "learned")},
    }


def _stepper(settings: dict[str, Any], data: Data) -> Callable[[], object]:
    resolved = make_plan(settings).settings
    objective = make_objective(resolved, data, CPU)
    trainer = StageTrainer(objective, objective.stages()[0], resolved)
    batches = cycle(trainer.stage.batches(0, torch.Generator().manual_seed(0)))
    return lambda: trainer.step(next(batches), Position(epoch=0, lr=0.05))
