"""Build a run's model and objective from its resolved settings."""

from typing import TypeVar

import torch

from hnnlib.datasets.batches import derive_seed
from hnnlib.datasets.data import Data
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.settings import Settings
from hnnlib.objectives.base import Objective
from hnnlib.objectives.registry import find_objective
from hnnlib.objectives.schedule import Schedule
from hnnlib.objectives.task import Architecture, Episodes, TrainingTask

_T = TypeVar("_T")


def make_objective(settings: Settings, data: Data, device: torch.device) -> Objective:
    """Return the run's objective, with its untrained model. This reseeds torch's generator."""
    task = _make_task(settings, data, device)
    kind = find_objective(settings.objective)
    torch.manual_seed(derive_seed(settings.seed, "weights"))
    try:
        objective = kind(task, kind.options_type(**settings.objective_options))
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise SettingsError(str(error)) from error  # a layer refused its arguments
    for layer in objective.modules() if settings.init == "fan_in" else ():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight)
    return objective.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _make_architecture(
    settings: Settings, input_shape: tuple[int, ...], num_classes: int
) -> Architecture:
    """Return what is needed to build the model of a run's resolved settings."""
    return Architecture(
        input_shape=input_shape,
        num_classes=num_classes,
        backbone=_resolved(settings.backbone),
        geometry=settings.geometry,
        c=settings.c or 0.0,
        clip=settings.clip if settings.geometry == "clipped" else None,
        dim=settings.dim,
        balls=settings.balls,
        shift_scale=settings.shift_scale,
        rescale_gradient=settings.rescale_gradient,
        logit_scale=settings.logit_scale,
    )


def _make_task(settings: Settings, data: Data, device: torch.device) -> TrainingTask:
    schedule = Schedule(
        epochs=_resolved(settings.epochs),
        lr=_resolved(settings.lr),
        weight_decay=_resolved(settings.weight_decay),
        momentum=settings.momentum,
        optimizer=_resolved(settings.optimizer),
        decay=_resolved(settings.lr_decay),
        warmup=_resolved(settings.warmup),
        milestones=settings.milestones,
    )
    episodes = Episodes(
        ways=settings.ways,
        shots=settings.shots,
        queries=settings.queries,
        per_epoch=settings.epoch_episodes,
        test=settings.test_episodes,
    )
    return TrainingTask(
        data=data,
        architecture=_make_architecture(settings, data.input_shape, len(data.classes)),
        schedule=schedule,
        episodes=episodes,
        batch_size=_resolved(settings.batch_size),
        augment=bool(settings.augment),
        pretrained=settings.pretrained,
        seed=settings.seed,
        device=device,
        eval_size=settings.eval_size,
    )


def _resolved(setting: _T | None) -> _T:
    """Return a setting that a user may leave as None, but that `make_plan` has filled in."""
    assert setting is not None
    return setting
