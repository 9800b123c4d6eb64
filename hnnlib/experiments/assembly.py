"""Building a run's objective from its settings."""

import torch

from hnnlib.datasets.batches import derive_seed
from hnnlib.datasets.data import Data
from hnnlib.errors import SettingsError
from hnnlib.experiments.settings import Settings
from hnnlib.objectives.base import Objective
from hnnlib.objectives.registry import find_objective
from hnnlib.objectives.schedule import Schedule
from hnnlib.objectives.task import Architecture, Episodes, Task


def make_architecture(
    settings: Settings, input_shape: tuple[int, ...], num_classes: int
) -> Architecture:
    return Architecture(
        input_shape=input_shape,
        num_classes=num_classes,
        backbone=str(settings.backbone),
        geometry=settings.geometry,
        c=settings.c or 0.0,
        clip=settings.clip if settings.geometry == "clipped" else None,
        dim=settings.dim,
        balls=settings.balls,
        shift_scale=settings.shift_scale,
        rescale_gradient=settings.rescale_gradient,
    )


def make_objective(settings: Settings, data: Data, device: torch.device) -> Objective:
    """The untrained objective of resolved `settings`. It reseeds torch's global generator."""
    values = settings.model_dump()
    shared = ("epochs", "lr", "weight_decay", "momentum", "optimizer", "warmup", "milestones")
    task = Task(
        data=data,
        architecture=make_architecture(settings, data.input_shape, len(data.classes)),
        schedule=Schedule(decay=values["lr_decay"], **{name: values[name] for name in shared}),
        episodes=Episodes(
            settings.ways,
            settings.shots,
            settings.queries,
            settings.epoch_episodes,
            settings.test_episodes,
        ),
        batch_size=values["batch_size"],
        augment=bool(settings.augment),
        pretrained=settings.pretrained,
        seed=settings.seed,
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
    return objective.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
