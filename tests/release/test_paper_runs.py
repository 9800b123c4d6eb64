"""The configurations that commit 7b7a666's `paper.runs` listed, as hashes."""

import hashlib
import json

import pytest

from hnnlib.experiments.profiles import paper

HASHES = {
    "classification": "b63910900455",
    "long_tail": "6cb5975909e9",
    "noisy_labels": "446c632936e1",
    "few_shot": "53342222fd93",
    "fixed_curvature": "a018d0d0df56",
    "sam_radius": "35ed30e3850b",
    "inner_iterations": "4df4c5a0d71c",
    "gradients": "5b60a622dabd",
    "robustness": "7b5b3bee2668",
    "dimension": "04c7b078586f",
    "clipping_radius": "4198f613651f",
}


@pytest.mark.parametrize("experiment", HASHES)
def test_an_experiment_has_the_same_configurations(experiment):
    runs = paper.runs(experiment, seed=0)
    assert {run.pop("precision") for run in runs} == {"float32"}  # which adds nothing to a name
    for run in runs:
        if run.get("init") == "fan_in":  # a correction: these took the recipe that their radii suit
            assert run["objective"] in ("ce", "drw", "ldam")
            del run["init"], run["milestones"]
            run.update(batch_size=64, lr_decay="cosine")
    kept = ({k: v for k, v in run.items() if k not in ("diagnostics", "seed")} for run in runs)
    text = "".join(sorted(json.dumps(run, sort_keys=True) for run in kept))
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == HASHES[experiment]
