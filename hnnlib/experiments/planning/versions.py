"""A version for each part of the code that decides a run's results.

Raise a part's version when a change alters its results. The runs that use it then get new ids, so
their old records are not reused. All other runs keep their ids.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from hnnlib.backbones.registry import find_backbone, frozen_name
from hnnlib.datasets.sources import SOURCES
from hnnlib.experiments.planning.settings import Settings
from hnnlib.objectives.registry import find_objective

#: The version of the training loop and the measurements, which every run uses.
ALGORITHM_VERSION = 1

#: A run's id leaves out the settings that have these values, and an old record that lacks a setting
#: is read as having it. Never edit one, even if its default changes. For a new setting, add the
#: value that describes the runs from before it existed.
IMPLIED_SETTINGS: dict[str, Any] = {
    **{"geometry": "clipped", "method": "learned", "objective": "ce", "seed": 0},
    **{"clip": 1.0, "balls": 1, "shift_scale": 0.1, "logit_scale": 1.0, "init": "own"},
    **{"milestones": [], "momentum": 0.9, "precision": "float32"},
    **{"objective_options": {}, "learner_options": {}, "columns": [], "ignore_columns": []},
    **{"val_fraction": 0.1, "split_seed": 0, "imbalance": 1.0},
    **{"noise": 0.0, "noise_kind": "symmetric"},
    **{"ways": 5, "shots": 1, "queries": 15, "epoch_episodes": 100, "test_episodes": 1000},
    **dict.fromkeys(["rescale_gradient", "pretrained", "adaptive_sam", "economy"], False),
    **dict.fromkeys(["backbone", "c", "dim", "epochs", "max_epoch_steps", "batch_size"]),
    **dict.fromkeys(["optimizer", "lr", "lr_decay", "warmup", "weight_decay", "augment", "rho"]),
    **dict.fromkeys(["train_size", "eval_size", "image_size", "label_column", "encoding"]),
    **dict.fromkeys(["sheet", "header_row", "decimal"]),
    **{"categories": [], "gap_marks": [], "zero_marks": []},
}


class Part(NamedTuple):
    version: int
    used_by: Callable[[Settings], object]


def _frozen_on_files(run: Settings) -> object:
    arrays = run.dataset.lower().endswith(".npz")
    files = SOURCES[run.dataset].streams if run.dataset in SOURCES else not arrays
    return files and frozen_name(str(run.backbone))


PARTS = {
    "head": Part(1, lambda run: run.geometry != "euclidean"),
    "sam": Part(1, lambda run: run.method != "sgd"),
    "learner": Part(3, lambda run: run.method == "learned"),
    "paper": Part(2, lambda run: "paper" in (run.method, run.learner_options.get("estimator"))),
    "joint": Part(1, lambda run: run.method == "joint"),
    "economy": Part(2, lambda run: run.economy),
    "augmentation": Part(1, lambda run: run.augment),
    "imbalance": Part(1, lambda run: run.imbalance > 1),
    "noise": Part(1, lambda run: run.noise),
    "preprocessing": Part(2, lambda run: run.pretrained or _frozen_on_files(run)),
}


def part_versions(settings: Settings) -> dict[str, int]:
    """Return the version of each part that a run with these resolved settings uses.

    The objective's and the backbone's are kept with their own code, and not in `PARTS`.
    """
    return {name: part.version for name, part in PARTS.items() if part.used_by(settings)} | {
        "objective": find_objective(settings.objective).version,
        "backbone": find_backbone(str(settings.backbone)).version,
    }
