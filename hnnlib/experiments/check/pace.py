"""The time of a ResNet-32 step, against a bare PyTorch loop's. Speed fails no trial."""

from collections.abc import Callable
from functools import cache, partial
from itertools import cycle
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.utils import get_total_norm

from hnnlib.datasets.batches import Batch
from hnnlib.datasets.data import Data, Split
from hnnlib.experiments.check.trials import Trial, require_capture
from hnnlib.experiments.executors.timing import timed
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.planning.settings import Capture
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.mixed_precision import autocast, isolated
from hnnlib.experiments.training.trainer import StageTrainer
from hnnlib.objectives.base import Position

#: The batch, and the steps before and while timing. Those are whole periods of the learner, and
#: on a GPU they get past its capture.
SIZES = {"cuda": (128, 100, 80), "other": (4, 2, 20)}


def every_trial(device: torch.device) -> dict[str, Trial]:
    def compared(capture: Capture) -> str:
        if capture != "off":
            require_capture(device)
        bare_sgd, bare_sam = (_step_seconds(device, method, None) for method in ("sgd", "sam"))
        sgd, sam, learned = (_step_seconds(device, m, capture) for m in ("sgd", "sam", "learned"))
        return (
            f"SGD takes {1000 * sgd:.1f} ms and SAM {1000 * sam:.1f} ms, so they are "
            f"{bare_sgd / sgd:.2f} and {bare_sam / sam:.2f} times as fast as bare loops. "
            f"hnnlib's learner takes {learned / sam:.2f} times as long as SAM."
        )

    captures: tuple[Capture, ...] = ("off", "graph", "compiled")
    return {f"speed, capture={capture}": partial(compared, capture) for capture in captures}


@cache
def _step_seconds(device: torch.device, method: str, capture: Capture | None) -> float:
    """With no `capture`, it is a bare loop's step, on a Euclidean head."""
    batch_size, warm_up, steps = SIZES.get(device.type, SIZES["other"])
    given: dict[str, Any] = {"dataset": "cifar100", "backbone": "resnet32", "device": device}
    given |= {"method": method} | ({} if capture else {"geometry": "euclidean"})
    settings = make_plan(given | {"batch_size": batch_size}).settings
    with isolated(device):
        pixels = torch.randint(256, (1000, 3, 32, 32), dtype=torch.uint8, device=device)
        noise = Split(pixels, torch.arange(1000) % 100)
        data = Data(noise, noise, noise, tuple(map(str, range(100))))
        objective, stepping = make_objective(settings, data, device), make_stepping(settings)
        trainer = StageTrainer(objective, objective.stages()[0], stepping, capture or "off")
        batches = cycle(list(trainer.stage.batches(0, torch.Generator())))
        sgd = torch.optim.SGD(objective.parameters(), 0.01, 0.9, weight_decay=5e-4)

        weights = list(objective.parameters())

        def backward(batch: Batch) -> list[Any]:
            sgd.zero_grad()
            with autocast(device, stepping.precision):
                loss = F.cross_entropy(objective.model(batch.x), batch.y)
            loss.backward()
            return [weight.grad for weight in weights]

        def bare() -> None:
            gradients = backward(batch := next(batches))
            if method == "sam":
                uphill = torch._foreach_mul(gradients, 0.05 / get_total_norm(gradients))
                torch._foreach_add_([weight.data for weight in weights], uphill)
                backward(batch)
                torch._foreach_sub_([weight.data for weight in weights], uphill)
            sgd.step()

        def ours() -> None:
            trainer.step(next(batches), Position(0, 0.01))

        step: Callable[[], object] = ours if capture else bare
        timed(lambda: [step() for _ in range(warm_up)], device)
        return timed(lambda: [step() for _ in range(steps)], device) / steps
