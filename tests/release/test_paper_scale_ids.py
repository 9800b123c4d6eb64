"""The runs at the paper's scale took hours each, so no change may give them other ids."""

import pytest

from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.store.results_folder import recorded

RECIPE = {
    **{"dataset": "cifar100", "imbalance": 100, "objective": "drw", "backbone": "resnet32"},
    **{"epochs": 200, "batch_size": 128, "lr": 0.1, "rho": 0.8, "weight_decay": 2e-4},
    **{"milestones": (0.8, 0.8, 0.9, 0.9), "warmup": 0.025, "init": "fan_in"},
    **{"val_fraction": 0.05, "precision": "float32"},
}
EUCLIDEAN = {"geometry": "euclidean", "val_fraction": 0}
PAPERS_METHOD = {"method": "paper", "learner_options": {"every": 10}}
#: Each arm's ids, by seed.
IDS = [
    (EUCLIDEAN | {"method": "sgd"}, ["4741cd704604366d"]),
    (EUCLIDEAN | {"method": "sam"}, ["6bbed7d6776be82d"]),
    ({"method": "sgd", "geometry": "hnn", "c": 1e-3}, ["8d0f665de815d0fe"]),
    ({"method": "sgd"}, ["d4ae09a3a5bd6781", "f32830b781cb4693", "a73d069e0a4ef52b"]),
    ({"method": "sam"}, ["963e3c6647db5abd", "e2f0ffd7e49eef8a", "8b88acbfe612bd3f"]),
    ({"method": "sam", "c": 0.0}, ["5a3cf3e1e3755dc9", "b714450ddea3e6c0", "a1b02ad47c8607d3"]),
    ({"method": "sam", "c": 0.01}, ["d327ea515766ba14"]),
    ({"method": "sam", "c": 0.1}, ["1a9d716ecd6514e9"]),
    (PAPERS_METHOD, ["e0ffb9f8cf895622", "bdc47e2fbfd92051"]),
]


@pytest.mark.parametrize(("arm", "ids"), IDS)
def test_a_run_keeps_its_id_and_its_record(arm, ids):
    for seed, pinned in enumerate(ids):
        plan = make_plan(RECIPE | arm | {"seed": seed, "results_dir": published_results()})
        assert plan.id == pinned and recorded(plan).metrics["accuracy"] > 35
