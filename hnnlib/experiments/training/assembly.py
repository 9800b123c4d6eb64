"""Handing each part of a run its own values of the resolved settings."""

import torch

from hnnlib.datasets.batches import derive_seed
from hnnlib.datasets.data import Data
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.settings import Settings
from hnnlib.objectives.base import Objective
from hnnlib.objectives.registry import find_objective
from hnnlib.objectives.schedule import Schedule
from hnnlib.objectives.task import Architecture, Episodes, TrainingTask


def make_architecture(
    settings: Settings, input_shape: tuple[int, ...], num_classes: int
) -> Architecture:
    return settings.part(
        Architecture,
        input_shape=input_shape,
        num_classes=num_classes,
        c=settings.c or 0.0,
        clip=settings.clip if settings.geometry == "clipped" else None,
    )


def make_objective(settings: Settings, data: Data, device: torch.device) -> Objective:
    """The untrained objective of resolved `settings`. It reseeds torch's global generator."""
    task = settings.part(
        TrainingTask,
        data=data,
        architecture=make_architecture(settings, data.input_shape, len(data.classes)),
        schedule=settings.part(Schedule, decay=settings.lr_decay),
        episodes=settings.part(
            Episodes, per_epoch=settings.epoch_episodes, test=settings.test_episodes
        ),
        augment=bool(settings.augment),
        device=device,
    )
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
