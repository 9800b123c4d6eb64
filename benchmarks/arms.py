"""What the comparisons of ways to set c share: their arms, and how each arm is tuned and run."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hnnbook.search import TRIAL_SEED, best, search

SEEDS = (0, 1, 2)
LEARNER = "hnnlib's learner"
Scores = dict[str, Any]


@dataclass(frozen=True)
class Arm:
    """One way to set c, from the starting value `c`."""

    c: float = 1.0
    #: The keywords of `CurvatureLearner`, or None for no learner.
    learner: dict[str, Any] | None = None
    #: Whether the optimiser trains c with the weights.
    joint: bool = False
    #: The features are multiplied by this.
    scale: float = 1.0
    #: Whether it searches for a learning rate. If not, it takes the learner's.
    tuned: bool = field(default=True, kw_only=True)


def rivals(*sweep: float) -> dict[str, Arm]:
    """Return the learner, a sweep of fixed c, joint training, and the control that raises c."""
    return {
        LEARNER: Arm(learner={}),
        **{f"c = {c:g}": Arm(c) for c in sweep},
        "c trained like a weight": Arm(joint=True),
        "c always rises": Arm(learner={"estimator": "rising"}),
    }


def changed(changes: dict[str, dict[str, Any]]) -> dict[str, Arm]:
    """Return the learner with each of these changes to its keywords."""
    return {name: Arm(learner=options, tuned=False) for name, options in changes.items()}


def compare(
    train: Callable[[Arm, int, float], Scores], arms: dict[str, Arm], first_lr: float
) -> dict[str, Any]:
    """Choose each arm's learning rate by the validation score of `train`, and run its seeds."""

    def timed(arm: Arm, seed: int, lr: float) -> Scores:
        start = time.process_time()
        return train(arm, seed, lr) | {"seconds": round(time.process_time() - start, 2)}

    def trials(arm: Arm) -> dict[float, float]:
        return search(first_lr, lambda lr: train(arm, TRIAL_SEED, lr)["validation"])

    found: dict[str, Any] = {}
    for name, arm in arms.items():
        scores = trials(arm) if arm.tuned else {}
        lr = best(scores) if scores else found[LEARNER]["lr"]
        seeds = [timed(arm, seed, lr) for seed in SEEDS]
        found[name] = {"lr": lr, "trials": sorted(map(list, scores.items())), "seeds": seeds}
    return found
