"""The constants of a run's curvature learner, and which of them enter the run's id."""

from collections.abc import Mapping
from typing import Any

from hnnlib.experiments.planning.validation import Validated
from hnnlib.optim.bilevel import Scope
from hnnlib.optim.curvature import (
    AS_PRINTED,
    CLIPPED_STEP_SIZE,
    PLAIN_STEP_SIZE,
    CurvatureLearner,
    LearnerEstimator,
)
from hnnlib.optim.head_care import Guard

#: With the setting `economy`, c is updated once in this many steps.
ECONOMY_EVERY = 40
_DEFAULTS = CurvatureLearner.__init__.__kwdefaults__ or {}
#: Every option's default. It is not a valid value, so leaving the defaults out keeps exactly the
#: options that were given.
_NOT_GIVEN: Any = "default"


class LearnerOptions(Validated):
    """The keywords of `CurvatureLearner` that a run may set. Renaming one would change ids."""

    lr: float = _NOT_GIVEN
    every: int = _NOT_GIVEN
    estimator: LearnerEstimator = _NOT_GIVEN
    steps: int = _NOT_GIVEN
    damping: float = _NOT_GIVEN
    sharpness_weight: float = _NOT_GIVEN
    sharpness_radius: float = _NOT_GIVEN
    sharpness_order: int = _NOT_GIVEN
    scope: Scope = _NOT_GIVEN
    guard: Guard = _NOT_GIVEN
    calibrate: bool = _NOT_GIVEN
    steady: bool = _NOT_GIVEN


def usual_constants(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return every constant that the run's learner has when no option is given."""
    if settings["method"] not in ("learned", "paper"):
        return {}
    constants = {name: _DEFAULTS[name] for name in LearnerOptions.model_fields}
    if settings["method"] == "paper":
        step_size = CLIPPED_STEP_SIZE if settings["geometry"] == "clipped" else PLAIN_STEP_SIZE
        constants |= AS_PRINTED | {"lr": step_size}
    return constants | ({"every": ECONOMY_EVERY} if settings["economy"] else {})


def identifying_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that enter the run's id: those that differ from `usual_constants`."""
    usual = usual_constants(settings)
    if settings["method"] == "paper":
        del usual["every"]  # the published runs' ids include `every`, even at its default
    options = settings["learner_options"].items()
    return {name: value for name, value in options if (name, value) not in usual.items()}
