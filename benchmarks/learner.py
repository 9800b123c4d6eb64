"""What learning the curvature costs: `learned` against `sam`, and `economy` against plain SGD."""

from typing import Any

from hnnbook.meters import CPU, peak_tensor_bytes, stepper, take_turns
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.views import load_data

SETTINGS = {"dataset": "cifar100", "train_size": 2000, "batch_size": 64}
ARMS: dict[str, dict[str, Any]] = {
    "sgd": {"method": "sgd"},
    "sam": {"method": "sam"},
    "learned": {"method": "learned"},
    "economy": {"method": "learned", "economy": True},
}
#: Multiples of 200, so that every arm goes through whole periods of SAM and of the learner.
STEPS = {"convnet": 200, "resnet32": 200}


def measure(settings: dict[str, Any] = SETTINGS, steps: dict[str, int] = STEPS) -> dict[str, Any]:
    networks = [_measure_network(settings | {"backbone": name}, n) for name, n in steps.items()]
    return {"settings": settings, "networks": networks}


def _measure_network(settings: dict[str, Any], steps: int) -> dict[str, Any]:
    data, _ = load_data(make_plan(settings), CPU)
    steppers = {name: stepper(settings | arm, data) for name, arm in ARMS.items()}
    take_turns(steppers, 1)  # the first step allocates, and picks its kernels
    seconds = take_turns(steppers, steps)

    def peak(method: str) -> int:
        def two_steps() -> None:  # momentum exists from the second
            step = stepper(settings | {"method": method, "learner_options": {"every": 1}}, data)
            step(), step()

        return peak_tensor_bytes(two_steps)

    return {
        "backbone": settings["backbone"],
        "steps": steps,
        "seconds": {name: sum(values) / steps for name, values in seconds.items()},
        "peak_bytes": {method: peak(method) for method in ("sam", "learned")},
    }
