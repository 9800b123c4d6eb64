"""`run(dataset=...)` against standardised logistic regression, and against fixed curvatures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hnnlib
from benchmarks.small_data import HELD_OUT, TUNED_ON, Writer
from hnnbook.meters import CPU
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.views import load_data

SPLITS = (0, 1, 2)
ARMS: dict[str, dict[str, Any]] = {
    "default": {},
    "flat": {"method": "sam", "c": 0.0},
    "fixed": {"method": "sam", "c": 1.0},
}


def measure(
    sets: Mapping[str, Writer] = TUNED_ON | HELD_OUT, splits: Sequence[int] = SPLITS
) -> dict[str, Any]:
    rows = []
    for name, write in sets.items():
        with TemporaryDirectory() as folder:
            where = {"dataset": write(Path(folder)), "data_dir": folder, "results_dir": folder}
            found = [_compare(where | {"split_seed": seed}) for seed in splits]
        rows.append({"name": name, "tuned_on": name in TUNED_ON, "splits": found})
    return {"sets": rows}


def _compare(settings: dict[str, Any]) -> dict[str, Any]:
    """The baseline also fits the validation rows, since it has no other use for them."""
    data, _ = load_data(make_plan(settings), CPU)
    x = torch.cat([data.train.inputs, data.val.inputs])
    y = torch.cat([data.train.labels, data.val.labels])
    plain = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000)).fit(x, y)
    runs = {name: hnnlib.run(**settings | arm) for name, arm in ARMS.items()}
    accuracy = {name: run.metrics["accuracy"] for name, run in runs.items()} | {
        "logistic": 100 * plain.score(data.test.inputs, data.test.labels),
        "majority": 100 * float((data.test.labels == y.bincount().argmax()).double().mean()),
    }
    return {
        "samples": len(y) + len(data.test),
        "features": x.shape[1],
        "classes": len(data.classes),
        "accuracy": {name: round(value, 3) for name, value in accuracy.items()},
        "c": runs["default"].metrics["c"],
    }
