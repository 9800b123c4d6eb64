"""A Hessian product on ResNet-32 in gradient passes, and the paper's method in SGD steps."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from hnnbook.meters import CPU, stepper, take_turns
from hnnlib._utils.kernels import twice_differentiable
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.views import load_data

SETTINGS = {"dataset": "cifar100", "backbone": "resnet32", "train_size": 1280, "batch_size": 128}


def measure(settings: dict[str, Any] = SETTINGS, rounds: int = 5) -> dict[str, Any]:
    plan = make_plan(settings | {"precision": "float32"})
    data, _ = load_data(plan, CPU)
    objective = make_objective(plan.settings, data, CPU)
    batch = next(iter(objective.stages()[0].batches(0, torch.Generator().manual_seed(0))))
    weights = list(objective.model.parameters())

    def gradient(mode: Callable[[], AbstractContextManager] = nullcontext, **how: bool) -> Any:
        with mode():
            loss = F.cross_entropy(objective.model(batch.x), batch.y)
        return torch.autograd.grad(loss, weights, **how)

    calls: dict[str, Callable[[], object]] = {"gradient": gradient}
    vector = [torch.randn_like(weight) for weight in weights]
    for name, mode in {"torch's product": nullcontext, "product": twice_differentiable}.items():
        kept = gradient(mode, create_graph=True)
        calls[name] = partial(torch.autograd.grad, kept, weights, vector, retain_graph=True)
    for method in ("sgd", "paper"):
        step = stepper(settings | {"precision": "float32", "method": method}, data)
        calls[method] = lambda step=step: (step(), step())  # the paper's T is 2
    take_turns(calls, 1)  # the first calls allocate, and pick their kernels
    return {"settings": settings, "seconds": take_turns(calls, rounds)}
