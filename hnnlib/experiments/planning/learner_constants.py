"""The constants of a run's curvature learner, and which of them enter the run's id."""

from collections.abc import Mapping
from typing import Any

from hnnlib.experiments.planning.settings import LearnerOptions
from hnnlib.optim.curvature import AS_PRINTED, CLIPPED_STEP_SIZE, PLAIN_STEP_SIZE, CurvatureLearner

#: With `economy`, the steps between updates of c.
ECONOMY_EVERY = 40
_DEFAULTS = CurvatureLearner.__init__.__kwdefaults__ or {}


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
    """Return the options that differ from `usual_constants`."""
    usual = usual_constants(settings)
    if settings["method"] == "paper":
        del usual["every"]  # the ids of its published runs hold it, even at its default
    options = settings["learner_options"].items()
    return {name: value for name, value in options if (name, value) not in usual.items()}
