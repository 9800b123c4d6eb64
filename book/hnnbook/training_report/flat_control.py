"""The same head at c = 0, with logits as steep as the ball made them.

The ball multiplies a logit's slope by g = sinh 2θ / 2θ at the reach θ = √c‖u‖, which acts as a
larger learning rate. A flat head that lacked this factor would credit it to the curvature.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hnnlib.experiments.planning.plan import Plan
from hnnlib.experiments.store.records import Run
from hnnlib.nn.geometry import MAX_REACH
from hnnlib.nn.head import CLIPPED_SLOPE
from hnnlib.objectives.registry import find_objective

CONTROL = "Flat control"
#: Within this reach the ball stretches no distance by more than 1%.
FLAT_REACH = 0.1
#: Their margins are set in cosines, so a factor on the logits would change the loss itself.
_COSINE_OBJECTIVES = ("ldam", "gcl")


def reach(run: Run) -> float | None:
    """√c‖u‖ at the 90th percentile, as the learner takes it. None if the record cannot tell.

    It comes from the embedding. Without one, the clipping radius bounds it.
    """
    if not run.metrics["c"]:
        return 0.0
    if points := run.diagnostics.get("embedding", {}).get("points"):
        radius = np.quantile(np.hypot(*np.array(points, dtype=float).T), 0.9)
        return math.atanh(radius) / math.sqrt(run.settings["balls"])
    if "clip" in run.metrics:
        return math.sqrt(run.metrics["c"] / run.settings["balls"]) * run.metrics["clip"]
    return None


def is_in_effect_flat(run: Run) -> bool:
    found = reach(run)
    return found is not None and found < FLAT_REACH


def has_ball(settings: Mapping[str, Any]) -> bool:
    """Whether c is, or may become, more than 0."""
    moves = settings["method"] not in ("sgd", "sam")
    return settings["geometry"] != "euclidean" and bool(settings["c"] or moves)


def matched_scale(run: Run) -> tuple[float, str]:
    """The control's `logit_scale`, and a sentence on how it was set."""
    settings, own = run.settings, run.settings["logit_scale"]
    if find_objective(settings["objective"]).episodic:
        return own, "Like the model, it learns its own temperature."
    if settings["objective"] in _COSINE_OBJECTIVES:
        return own, "Its logits' scale is not matched, since that would change the loss's margins."
    is_clipped_learner = (settings["method"], settings["geometry"]) == ("learned", "clipped")
    if is_clipped_learner and settings["learner_options"].get("steady", True):
        factor, source = CLIPPED_SLOPE, "the slope that the learner keeps as c changes"
    elif (found := reach(run)) is not None:
        twice = 2 * min(found, MAX_REACH)
        factor, source = math.sinh(twice) / twice if twice else 1.0, "the ball's slope at the end"
    else:
        return own, "Its logits' scale is not matched: that needs the diagnostic 'embedding'."
    # The control's id must not hang on the last digits of a measurement.
    scale = float(f"{own * factor:.3g}")
    return scale, f"Its logits are multiplied by {scale:g}, to match {source}."


def flattened(plan: Plan, run: Run | None) -> dict[str, Any]:
    """The control's settings. All are as `plan` resolved them, so that no default moves with c.

    The logits' scale is matched once there is a finished `run`.
    """
    settings = plan.settings.model_dump(mode="json", exclude={"dataset"})
    method = "sgd" if settings["method"] == "sgd" else "sam"
    settings |= {"c": 0.0, "method": method, "learner_options": {}}
    if not plan.source.streams:  # it has no effect there, but another would read the data again
        settings["image_size"] = plan.request.image_size
    return settings if run is None else settings | {"logit_scale": matched_scale(run)[0]}
