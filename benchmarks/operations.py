"""The operations that one training step of ResNet-32 sends to its device.

On a GPU, an eager step of so small a network lasts as long as the host takes to launch them. They
are counted on the CPU, where the trainer calls the same fused optimiser. Their number does not
depend on the size of the images or of the batch.
"""

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.trainer import StageTrainer
from hnnlib.experiments.training.views import load_data
from hnnlib.objectives.base import Position

CPU = torch.device("cpu")
SETTINGS = {"dataset": "digits", "backbone": "resnet32", "batch_size": 4, "precision": "float32"}
#: These only reserve memory.
ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty"}


class Operations(TorchDispatchMode):
    """Counts torch's operators by name. Views and allocations launch nothing, and are left out."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if func.namespace == "aten" and not func.is_view and name not in ALLOCATIONS:
            self.counts[name] += 1
        return func(*args, **kwargs or {})


def count_step(method: str) -> Counter[str]:
    """Return the operations of the trainer's second step, since the first makes its state."""
    plan = make_plan(SETTINGS | {"method": method})
    objective = make_objective(plan.settings, load_data(plan, CPU)[0], CPU)
    (stage,) = objective.stages()
    trainer = StageTrainer(objective, stage, make_stepping(plan.settings))
    batch = next(iter(stage.train().batches(0, torch.Generator().manual_seed(0))))
    trainer.step(batch, Position(0, 0.1))
    with Operations() as operations:
        trainer.step(batch, Position(0, 0.1))
    return operations.counts


def measure() -> dict[str, Any]:
    counts = {method: count_step(method).total() for method in ("sgd", "sam")}
    return {"settings": SETTINGS, "operations": counts}
