"""The training loop's own step, as something to call."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import torch

from hnnlib.datasets.data import Data
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.loop import StageTrainer
from hnnlib.experiments.training.methods import Stepping
from hnnlib.objectives.base import Position

CPU = torch.device("cpu")


def stepper(settings: dict[str, Any], data: Data) -> Callable[[], object]:
    resolved = make_plan(settings).settings
    objective = make_objective(resolved, data, CPU)
    trainer = StageTrainer(objective, objective.stages()[0], resolved.part(Stepping))
    batches = cycle(trainer.stage.batches(0, torch.Generator().manual_seed(0)))
    return lambda: trainer.step(next(batches), Position(epoch=0, lr=0.05))
