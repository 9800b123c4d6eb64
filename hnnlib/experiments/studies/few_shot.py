"""MAML and the ProtoNet on frozen features of CIFAR-FS and FC100, with one shot and with five.

Only a projection and the classifier are trained. The features come from ImageNet, which holds
many of the test classes, so the accuracies do not compare with published ones.
"""

from typing import Any

from hnnlib.experiments.grids import product

SHARED = {
    "backbone": "frozen:resnet18.a1_in1k",
    "epochs": 2,
    "epoch_episodes": 150,
    "test_episodes": 600,
}


def runs() -> list[dict[str, Any]]:
    tasks: dict[str, Any] = {"objective": ["protonet", "maml"], "shots": [1, 5], "seed": range(3)}
    fixed = product(
        dataset=["cifar_fs", "fc100"], geometry=["euclidean", "clipped"], method=["sam"], **tasks
    )
    learned = product(dataset=["cifar_fs"], geometry=["clipped"], method=["learned"], **tasks)
    return [SHARED | run for run in fixed + learned]
