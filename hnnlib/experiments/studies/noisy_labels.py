"""Whether EMLC and GenKL beat cross-entropy: frozen features under CIFAR-100N's human labels.

All three have the same noisy training set. EMLC and GenKL also learn from the clean validation
split, so only their test metrics compare with those of cross-entropy.
"""

from typing import Any

from hnnlib.experiments.studies.arms import SEEDS

SHARED = {
    "dataset": "cifar100",
    "backbone": "frozen:resnet18.a1_in1k",
    "noise": "human",
    "geometry": "clipped",
    "method": "sgd",
}
_LARGE_BATCHES = {"epochs": 12, "batch_size": 512, "lr": 0.5}
#: Chosen on held-out training images with true labels. Teachers that take fewer, larger batches
#: than usual need higher rates.
TUNED: dict[str, dict[str, Any]] = {
    "ce": {"epochs": 6, "batch_size": 256, "lr": 0.3},
    "emlc": _LARGE_BATCHES | {"objective_options": {"teacher_lr": 30.0}},
    "genkl": _LARGE_BATCHES | {"objective_options": {"teacher_lr": 3.0}},
}


def runs() -> list[dict[str, Any]]:
    return [
        SHARED | {"objective": objective, "seed": seed} | tuned
        for objective, tuned in TUNED.items()
        for seed in SEEDS
    ]
