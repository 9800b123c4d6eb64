"""The paper's Tables 13 and 14: each method's time and memory, on its backbones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from benchmarks.meters import peak_tensor_bytes, take_turns
from benchmarks.steps import CPU, stepper
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.views import load_data

#: A step of PyramidNet-110, the paper's third backbone, would take minutes.
BACKBONES = ("wrn28_2", "resnet18")
SETTINGS = {"dataset": "cifar100", "train_size": 2000, "geometry": "clipped"}
#: Memory is taken at the paper's batch. Time needs many more steps, so it has a smaller one.
BATCHES = {"time": 16, "memory": 128}
#: The steps of one round: a whole period of each learner.
STEPS = {"sgd": 2, "sam": 2, "paper": 2, "learned": 20}


def measure(
    settings: dict[str, Any] = SETTINGS, backbones: Sequence[str] = BACKBONES, rounds: int = 3
) -> dict[str, Any]:
    each = [settings | {"backbone": name} for name in backbones]
    seconds = [_seconds(network, rounds) for network in each]
    networks = [
        {"backbone": network["backbone"], "seconds": times, "peak_bytes": _peaks(network)}
        for network, times in zip(each, seconds, strict=True)
    ]
    return {"settings": settings, "batches": BATCHES, "networks": networks}


def _seconds(settings: dict[str, Any], rounds: int) -> dict[str, list[float]]:
    """For each method and round, the mean time of a step."""
    settings = settings | {"batch_size": BATCHES["time"]}
    data, _ = load_data(make_plan(settings), CPU)

    def one_round(method: str) -> Callable[[], object]:
        step = stepper(settings | {"method": method}, data)
        step(), step()  # the first steps allocate, and pick their kernels
        return lambda: [step() for _ in range(STEPS[method])]

    seconds = take_turns({method: one_round(method) for method in STEPS}, rounds)
    return {name: [value / STEPS[name] for value in values] for name, values in seconds.items()}


def _peaks(settings: dict[str, Any]) -> dict[str, int]:
    """Of a model's first two steps, since momentum exists from the second, where c is updated."""
    settings = settings | {"batch_size": BATCHES["memory"], "learner_options": {"every": 2}}
    data, _ = load_data(make_plan(settings), CPU)

    def two_steps(method: str) -> None:
        step = stepper(settings | {"method": method}, data)
        step(), step()

    return {method: peak_tensor_bytes(partial(two_steps, method)) for method in STEPS}
