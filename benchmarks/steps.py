"""The training loop's own step, as something to call."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import torch

from hnnlib.datasets.data import Data
from hnnlib.experiments.assembly import make_objective
from hnnlib.experiments.loop import StageTrainer
from hnnlib.experiments.plan import make_plan
from hnnlib.objectives.base import Position

CPU = torch.device("cpu")


def stepper(settings: dict[str, Any], data: Data) -> Callable[[], object]:
    resolved = make_plan(settings).settings
    objective = make_objective(resolved, data, CPU)
    trainer = StageTrainer(objective, objective.stages()[0], resolved)
    batches = cycle(trainer.stage.batches(0, torch.Generator().manual_seed(0)))
    return lambda: trainer.step(next(batches), Position(epoch=0, lr=0.05))
