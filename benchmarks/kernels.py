"""A step of the full-scale study with the Winograd kernels, against one with torch's own."""

from typing import Any

from hnnbook import winograd
from hnnbook.meters import CPU, stepper, take_turns
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.views import load_data

SETTINGS = {"dataset": "cifar100", "train_size": 1280, "val_fraction": 0, "batch_size": 128}
_NETWORK = {"backbone": "resnet32", "method": "sgd", "precision": "float32"}


def measure(settings: dict[str, Any] = SETTINGS, rounds: int = 15) -> dict[str, Any]:
    settings = settings | _NETWORK
    data, _ = load_data(make_plan(settings), CPU)
    steps = {"torch": stepper(settings, data)}
    with winograd.in_use():
        steps["winograd"] = stepper(settings, data)
    take_turns(steps, 2)  # the first steps compile and allocate
    return {"settings": settings, "seconds": take_turns(steps, rounds)}
