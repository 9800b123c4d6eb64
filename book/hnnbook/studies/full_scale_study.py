"""A column of Table 4 at the paper's own scale: DRW on CIFAR-100-LT at ratio 100.

A run takes hours on a CPU, so the book only reads those that are recorded.
"""

from pathlib import Path
from typing import Any

import torch

from hnnbook import winograd
from hnnbook.studies.arms import Arm, seeded
from hnnbook.studies.causes_study import PRINTED_CONSTANTS, with_constants
from hnnbook.studies.long_tail_study import main_published_cell
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import Sources, make_plan
from hnnlib.experiments.store.records import Run
from hnnlib.experiments.store.results_folder import recorded

#: They repeat published figures, so they train on every image, as those did.
EUCLIDEAN = ("Euclidean", "Euclidean + SAM")
BASELINE, FIXED, LEARNED = "Clipped HNN", "SAM at c = 1", "Learned c"
FLAT, PRINTED = "SAM at c = 0", "Eq. 132"


def arms() -> list[Arm]:
    """The hyperbolic ones share a held-out split, and all share the recipe and its rate."""
    task = main_published_cell()
    flat, ball = {"geometry": "euclidean", "val_fraction": 0}, {"geometry": "clipped", "c": 1.0}
    return [
        task.arm(EUCLIDEAN[0], **flat, method="sgd"),
        task.arm(EUCLIDEAN[1], **flat, method="sam"),
        task.arm(BASELINE, **ball, method="sgd"),
        fixed := task.arm(FIXED, **ball, method="sam"),
        task.arm(LEARNED, **ball, method="learned"),
        task.arm(FLAT, **ball | {"c": 0.0}, method="sam"),
        with_constants(fixed, PRINTED_CONSTANTS),
    ]


def record_of(run: dict[str, Any], results_dir: Path | None, sources: Sources) -> Run | None:
    """In either precision: bfloat16 is the faster, but only where the hardware has it."""
    both = (run | {"precision": p, "results_dir": results_dir} for p in ("float32", "bfloat16"))
    return next(filter(None, (recorded(make_plan(each, sources)) for each in both)), None)


def runs() -> list[dict[str, Any]]:
    """In the order of their worth, so that training can stop anywhere."""
    named = {arm.name: arm for arm in arms()}
    repeated = [named[name] for name in (FIXED, LEARNED, BASELINE)]
    first = seeded([arm for name, arm in named.items() if name != PRINTED], [0])
    first += seeded(repeated, [1]) + seeded(repeated, [2]) + seeded([named[PRINTED]], [0])
    ordered, sources = first + [run for run in seeded(arms()) if run not in first], Sources()

    def precision(run: dict[str, Any]) -> str:
        record = record_of(run, published_results(), sources)
        halves = torch.cpu._is_avx512_bf16_supported() and not winograd.is_in_use()
        fastest = "bfloat16" if halves else "auto"
        return fastest if record is None else record.settings["precision"]

    return [run | {"precision": precision(run)} for run in ordered]
