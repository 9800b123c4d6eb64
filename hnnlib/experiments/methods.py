"""The optimiser and the curvature rule that each `method` stands for."""

import inspect
from collections.abc import Sequence
from typing import Any, get_type_hints

import torch.nn.functional as F
from pydantic import create_model
from torch import Tensor, nn
from torch.optim import Optimizer

from hnnlib.curvature import CurvatureLearner
from hnnlib.experiments.joint import JointCurvature
from hnnlib.experiments.settings import Settings
from hnnlib.experiments.validation import Validated
from hnnlib.layers import curved_modules
from hnnlib.objectives.base import Stage
from hnnlib.sam import SAM

#: With `economy`, the steps between SAM's perturbations, and between updates of c.
ECONOMY_SAM_EVERY = 10
ECONOMY_LEARNER_EVERY = 20

Learner = CurvatureLearner | JointCurvature


def _learner_fields() -> dict[str, Any]:
    types = get_type_hints(CurvatureLearner.__init__)
    return {
        # No default is valid as a value, so exactly the options that were given name the run.
        name: (types[name], "default")
        for name, parameter in inspect.signature(CurvatureLearner).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and name != "val_criterion"
    }


LearnerOptions = create_model("LearnerOptions", __base__=Validated, **_learner_fields())


def make_optimizer(settings: Settings, stage: Stage, module: nn.Module) -> Optimizer:
    """`module` is what the closure calls: the stage, or DDP's wrapper of it."""
    optimizer = stage.schedule.make_optimizer(stage.trainable())
    if settings.method == "sgd" or not stage.uses_method:
        return optimizer
    every = ECONOMY_SAM_EVERY if settings.economy else 1
    return SAM(optimizer, module, settings.rho or 0.0, adaptive=settings.adaptive_sam, every=every)


def make_learner(
    settings: Settings,
    stage: Stage,
    optimizer: Optimizer,
    val_batches: Sequence[tuple[Tensor, Tensor]],
) -> Learner | None:
    if (
        settings.method in ("sgd", "sam")
        or not stage.uses_method
        or not curved_modules(stage.model)
    ):
        return None
    if settings.method == "joint":
        return JointCurvature(stage.model, stage.criterion, optimizer)
    make = CurvatureLearner.as_printed if settings.method == "paper" else CurvatureLearner
    economy = {"every": ECONOMY_LEARNER_EVERY} if settings.economy else {}
    options: dict[str, Any] = economy | settings.learner_options
    return make(
        stage.model,
        stage.criterion,
        val_batches,
        optimizer,
        val_criterion=F.cross_entropy,
        **options,
    )
