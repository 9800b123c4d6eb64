"""The studies of Guo et al.'s poster, on frozen features of CIFAR-10 and at its c = 1."""

from typing import Any

from hnnlib.experiments.grids import product

SHARED = {
    "dataset": "cifar10",
    "backbone": "frozen:resnet18.a1_in1k",
    "train_size": 5000,
    "epochs": 12,
    "method": "sgd",
    "c": 1.0,
}
#: Frozen features cannot drift to the boundary, but their trained projection can.
PROJECTED = SHARED | {"dim": 64, "lr": 0.1}
GEOMETRIES = ("euclidean", "hnn", "clipped")
SEEDS = range(3)
#: An attack goes through the backbone and costs as much as dozens of runs. These are the two
#: heads that the poster's claim compares, and only their first seed is attacked.
ATTACKED = ("euclidean", "clipped")


def dimension() -> list[dict[str, Any]]:
    grid = product(dim=[2, 4, 8, 16, 64], geometry=GEOMETRIES, seed=SEEDS)
    return [PROJECTED | run for run in grid]


def clipping_radius() -> list[dict[str, Any]]:
    grid = product(clip=[0.1, 0.5, 1.0, 2.0, 5.0, 15.0], geometry=["clipped"], seed=SEEDS)
    return [PROJECTED | run for run in grid]


def gradients() -> list[dict[str, Any]]:
    grid = product(geometry=["euclidean"], seed=SEEDS)
    grid += product(geometry=["hnn", "clipped"], rescale_gradient=[False, True], seed=SEEDS)
    return [PROJECTED | run | {"diagnostics": ["gradients"]} for run in grid]


def out_of_distribution() -> list[dict[str, Any]]:
    grid = product(geometry=GEOMETRIES, seed=SEEDS)
    return [SHARED | run | {"diagnostics": ["ood:cifar100"]} for run in grid]


def attacks() -> list[dict[str, Any]]:
    grid = product(geometry=ATTACKED, seed=SEEDS[:1])
    return [SHARED | run | {"diagnostics": ["attacks"]} for run in grid]


def runs() -> list[dict[str, Any]]:
    """Some parts share runs, which `run_grid` trains once with all their diagnostics."""
    return dimension() + clipping_radius() + gradients() + out_of_distribution() + attacks()
