"""A ResNet-32 step on a GPU: against a bare eager loop, by method, and with runs side by side."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.utils import get_total_norm

from hnnbook.meters import stepper, take_turns
from hnnlib.datasets.data import Data, Split
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.mixed_precision import autocast, convolution_kernels, isolated
from hnnlib.experiments.training.replay import WARM_UP_CALLS

Step = Callable[[], object]

SETTINGS = {"dataset": "cifar100", "backbone": "resnet32", "batch_size": 128, "rho": 0.8}
SETTINGS |= {"precision": "bfloat16", "objective": "drw", "method": "sam", "capture": "graph"}
#: A round is one period of the updates of c, for both learners.
STEPS = 10
#: What each arm changes.
ARMS: dict[str, dict[str, Any]] = {
    "eager": {"capture": "off"},
    "graph": {},
    "compiled": {"capture": "compiled"},
    "tf32": {"precision": "tf32"},
    "sgd": {"method": "sgd"},
    "learned": {"method": "learned", "learner_options": {"every": STEPS}},
    "paper": {"method": "paper", "learner_options": {"every": STEPS}},
}
STREAMS = 6


def measure(
    settings: dict[str, Any] = SETTINGS, arms: dict[str, Any] = ARMS, rounds: int = 5
) -> dict[str, Any]:
    """Return the seconds of one step, for each arm and round. The images are noise."""
    device = torch.device(settings.get("device", "cuda"))
    pixels = torch.randint(256, (1000, 3, 32, 32), dtype=torch.uint8, device=device)
    noise = Split(pixels, torch.arange(1000) % 100)
    data = Data(noise, noise, noise, tuple(map(str, range(100))))
    # The bare loop gets cuDNN's fastest kernels too.
    with isolated(device), convolution_kernels("float32", fastest=True):
        steps = {"bare": bare_sam(settings, data, device)}
        steps |= {name: stepper(settings | changes, data, device) for name, changes in arms.items()}
        if device.type == "cuda":
            steps["streams"] = _on_streams(
                [stepper(settings, data, device) for _ in range(STREAMS)]
            )
        calls = {name: partial(_repeat, step) for name, step in steps.items()}
        take_turns(calls, WARM_UP_CALLS + 1, device)  # until the updates of c are captured too
        seconds = take_turns(calls, rounds, device)
    counts = dict.fromkeys(steps, STEPS) | {"streams": STEPS * STREAMS}
    each = {name: [value / counts[name] for value in values] for name, values in seconds.items()}
    return {"settings": settings | {"streams": STREAMS}, "seconds": each}


def bare_sam(settings: dict[str, Any], data: Data, device: torch.device) -> Step:
    """Return a step of SAM as one would write it in plain PyTorch, with a Euclidean head."""
    resolved = make_plan(settings | {"geometry": "euclidean", "objective": "ce"}).settings
    objective = make_objective(resolved, data, device)
    batches = cycle(objective.stages()[0].batches(0, torch.Generator()))
    weights = list(objective.parameters())
    sgd = torch.optim.SGD(weights, 0.05, 0.9, weight_decay=5e-4)

    def backward(batch: Any) -> list[Any]:
        sgd.zero_grad()
        with autocast(device, resolved.precision):
            loss = F.cross_entropy(objective.model(batch.x), batch.y)
        loss.backward()
        return [weight.grad for weight in weights]

    def step() -> None:
        gradients = backward(batch := next(batches))
        uphill = torch._foreach_mul(gradients, resolved.rho / get_total_norm(gradients))
        torch._foreach_add_([weight.data for weight in weights], uphill)
        backward(batch)
        torch._foreach_sub_([weight.data for weight in weights], uphill)
        sgd.step()

    return step


def _on_streams(steps: list[Step]) -> Step:
    streams = [torch.cuda.Stream() for _ in steps]

    def step_all() -> None:
        for step, stream in zip(steps, streams, strict=True):
            with torch.cuda.stream(stream):
                step()

    return step_all


def _repeat(step: Step) -> None:
    for _ in range(STEPS):
        step()
