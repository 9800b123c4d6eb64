"""The paper's Tables 13 and 14: each method's time and memory, on its data and backbones."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from benchmarks.meters import peak_tensor_bytes, take_turns
from benchmarks.steps import CPU, stepper
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.views import load_data

DATASETS = ("cifar10", "cifar100")
SETTINGS = {"train_size": 2000, "geometry": "clipped"}
#: Memory is taken at the paper's batch, if a CPU can hold it. Time needs many more steps.
BATCHES = {
    "wrn28_2": {"time": 16, "memory": 128},
    "resnet18": {"time": 16, "memory": 128},
    "pyramidnet110": {"time": 4, "memory": 16},
}
#: Each learner updates c once in so many steps. For the others, any period gives the same mean.
PERIODS = {"sgd": 2, "sam": 2, "paper": 2, "learned": 20}
#: So that two steps are one of each kind: without an update of c, and with one.
_ALTERNATING = {"learner_options": {"every": 2}}


def measure(
    settings: dict[str, Any] = SETTINGS,
    datasets: Sequence[str] = DATASETS,
    batches: Mapping[str, dict[str, int]] = BATCHES,
    rounds: int = 5,
) -> dict[str, Any]:
    networks: list[dict[str, Any]] = [
        {"dataset": dataset, "backbone": backbone, "batches": sizes}
        for dataset in datasets
        for backbone, sizes in batches.items()
    ]

    def settings_of(network: dict[str, Any], cost: str) -> dict[str, Any]:
        own = {name: network[name] for name in ("dataset", "backbone")}
        return settings | own | _ALTERNATING | {"batch_size": network["batches"][cost]}

    for network in networks:
        network["peak_bytes"] = _peaks(settings_of(network, "memory"))
    for network in networks:
        network["seconds"] = _seconds(settings_of(network, "time"), rounds)
    return {"settings": settings, "networks": networks}


def _seconds(settings: dict[str, Any], rounds: int) -> dict[str, list[float]]:
    """For each method and round, the mean time of a step over a period."""
    data, _ = load_data(make_plan(settings), CPU)
    steps = {method: stepper(settings | {"method": method}, data) for method in PERIODS}
    calls = {f"{method} {kind}": steps[method] for method in steps for kind in ("plain", "update")}
    take_turns(calls, 1)  # the first steps allocate, and pick their kernels
    seconds = take_turns(calls, rounds)
    return {
        method: [
            ((period - 1) * plain + update) / period
            for plain, update in zip(
                seconds[f"{method} plain"], seconds[f"{method} update"], strict=True
            )
        ]
        for method, period in PERIODS.items()
    }


def _peaks(settings: dict[str, Any]) -> dict[str, int]:
    """Of a model's first two steps, since momentum exists from the second, where c is updated."""
    data, _ = load_data(make_plan(settings), CPU)

    def two_steps(method: str) -> None:
        step = stepper(settings | {"method": method}, data)
        step(), step()

    return {method: peak_tensor_bytes(partial(two_steps, method)) for method in PERIODS}
