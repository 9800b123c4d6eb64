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
#: Cross-entropy's best schedule on held-out training images. The others run at their defaults.
TUNED: dict[str, dict[str, Any]] = {
    "ce": {"epochs": 6, "batch_size": 256, "lr": 0.3},
    "emlc": {},
    "genkl": {},
}


def runs() -> list[dict[str, Any]]:
    return [
        SHARED | {"objective": objective, "seed": seed} | tuned
        for objective, tuned in TUNED.items()
        for seed in SEEDS
    ]
