"""A whole epoch of the training loop, against a bare loop over the same network.

The loop's side shuffles, augments, shows progress, validates and measures sharpness. The bare side
steps through batches that are ready in memory. Both use plain SGD, where overheads weigh most.
"""

import io
from contextlib import redirect_stderr
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F

from hnnbook.meters import take_turns
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.loop import train
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.state import History
from hnnlib.experiments.training.views import load_data

CPU = torch.device("cpu")
SETTINGS = {"dataset": "cifar10", "backbone": "convnet", "train_size": 5000, "method": "sgd"}


def measure(settings: dict[str, Any] = SETTINGS, rounds: int = 21) -> dict[str, Any]:
    plan = make_plan(settings | {"epochs": 1})
    data, _ = load_data(plan, CPU)
    objective, bare = (make_objective(plan.settings, data, CPU) for _ in range(2))
    batches = list(bare.task.loader().epoch(torch.Generator().manual_seed(0)))
    optimizer = torch.optim.SGD(bare.model.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)

    def bare_epoch() -> None:
        for batch in batches:
            optimizer.zero_grad()
            F.cross_entropy(bare.model(batch.x), batch.y).backward()
            optimizer.step()

    def whole_epoch() -> None:
        with redirect_stderr(io.StringIO()):
            train(objective, make_stepping(plan.settings), History(), progress=True)

    seconds = take_turns({"bare": bare_epoch, "loop": whole_epoch}, rounds)
    return {
        "settings": settings,
        "rounds": rounds,
        "seconds": {name: median(values) for name, values in seconds.items()},
    }
