"""The optimiser and the curvature rule that each `method` stands for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from hnnlib.experiments.planning.settings import Method, Precision, Settings
from hnnlib.nn.layers import curved_modules
from hnnlib.objectives.base import Stage
from hnnlib.optim.curvature import CurvatureLearner
from hnnlib.optim.joint import JointCurvature
from hnnlib.optim.sam import SAM

#: With the setting `economy`, SAM perturbs once in this many steps.
ECONOMY_SAM_EVERY = 25

Learner = CurvatureLearner | JointCurvature


@dataclass(frozen=True)
class Stepping:
    """The settings that say how the loop steps."""

    method: Method
    #: SAM's radius, or None if the method does not use SAM.
    rho: float | None
    adaptive_sam: bool
    economy: bool
    learner_options: dict[str, Any]
    max_epoch_steps: int | None
    precision: Precision


def make_stepping(settings: Settings) -> Stepping:
    """Return the part of a run's resolved settings that the training loop needs."""
    assert settings.precision != "auto"
    return Stepping(
        method=settings.method,
        rho=settings.rho,
        adaptive_sam=settings.adaptive_sam,
        economy=settings.economy,
        learner_options=settings.learner_options,
        max_epoch_steps=settings.max_epoch_steps,
        precision=settings.precision,
    )


def make_optimizer(stepping: Stepping, stage: Stage, module: nn.Module) -> Optimizer:
    """Return the stage's optimiser, wrapped in SAM if the method or float16's scaler needs that.

    `module` is what the closure calls: the stage, or DDP's wrapper of it.
    """
    optimizer = stage.schedule.make_optimizer(stage.trainable())
    rho = stepping.rho if stage.uses_method else None
    scaler = GradScaler(stage.task.device.type) if stepping.precision == "float16" else None
    if rho is None and scaler is None:
        return optimizer
    every = ECONOMY_SAM_EVERY if stepping.economy else 1
    adaptive = stepping.adaptive_sam
    return SAM(optimizer, module, rho or 0.0, scaler=scaler, adaptive=adaptive, every=every)


def make_learner(
    stepping: Stepping,
    stage: Stage,
    optimizer: Optimizer,
    val_batches: Callable[[], Sequence[tuple[Tensor, Tensor]]],
) -> Learner | None:
    model, criterion = stage.model, stage.criterion
    if stepping.method in ("sgd", "sam") or not stage.uses_method or not curved_modules(model):
        return None
    if stepping.method == "joint":
        return JointCurvature(model, criterion, optimizer)
    make = CurvatureLearner.as_printed if stepping.method == "paper" else CurvatureLearner
    options: dict[str, Any] = stepping.learner_options | {"val_criterion": F.cross_entropy}
    learner = make(model, criterion, val_batches(), optimizer, **options)
    learner.start()
    return learner
