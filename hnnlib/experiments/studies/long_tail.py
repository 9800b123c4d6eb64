"""Whether each long-tail baseline beats cross-entropy: frozen CIFAR-100 features at ratio 100."""

from typing import Any

from hnnlib.experiments.studies.arms import SEEDS

SHARED = {
    "dataset": "cifar100",
    "backbone": "frozen:resnet18.a1_in1k",
    "imbalance": 100,
    "geometry": "clipped",
    "method": "sgd",
}
#: Each objective's rate and weight decay, chosen on held-out training images.
TUNED: dict[str, dict[str, Any]] = {
    "ce": {"lr": 1.0, "weight_decay": 5e-5},
    "drw": {"lr": 0.3},
    "ldam": {"lr": 0.3},
    "gcl": {"lr": 0.3},
    "glmc": {},
}


def runs() -> list[dict[str, Any]]:
    return [
        SHARED | {"objective": objective, "seed": seed} | tuned
        for objective, tuned in TUNED.items()
        for seed in SEEDS
    ]
