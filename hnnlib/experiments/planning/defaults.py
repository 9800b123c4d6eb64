"""Filling in the settings that depend on the data and the model."""

import math
from typing import Any

from pydantic import BaseModel

from hnnlib.backbones.registry import find_backbone, frozen_name, leaves_head_alone
from hnnlib.datasets.sources import SOURCES, Source
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.finding import resolve_noise
from hnnlib.experiments.planning.learner_constants import LearnerOptions
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.planning.validation import validate
from hnnlib.experiments.planning.versions import IMPLIED_SETTINGS
from hnnlib.objectives.registry import find_objective
from hnnlib.optim.learner_checks import check_numbers

IMAGE_BACKBONE = "convnet"
#: The default c for each geometry. Unclipped features are longer, so they need a smaller one.
STARTING_C = {"hnn": 0.01, "clipped": 1.0}
#: A small data set gets more epochs, until training has about this many steps.
MIN_STEPS = 1000
MAX_DEFAULT_EPOCHS = 100
#: SGD's default learning rate, for a head alone and for a head with a backbone. The MLR's logits
#: are four times a linear layer's, and clipping shrinks its inputs, so each geometry has its own.
SGD_LR = {"euclidean": (1.0, 0.1), "clipped": (0.1, 0.1), "hnn": (0.03, 0.03)}
#: In bfloat16, rounding swamps a perturbation by SAM whose radius is below this.
LEAST_BFLOAT16_RHO = 0.01

_HEAD = ("c", "clip", "balls", "shift_scale", "logit_scale", "rescale_gradient")
_SAM = ("rho", "adaptive_sam", "economy")
_EPISODES = ("ways", "shots", "queries", "epoch_episodes", "test_episodes")


def image_size(given: Settings) -> int:
    """Return the run's image size. It is resolved first, since reading the data needs it."""
    suited = SOURCES[given.dataset].defaults if given.dataset in SOURCES else {}
    backbone = find_backbone(given.backbone or suited.get("backbone", IMAGE_BACKBONE))
    return given.image_size or suited.get("image_size", backbone.image_size)


def resolve(given: Settings, source: Source, image_size: int, has_bfloat16: bool) -> Settings:
    """Return the settings with every default filled in.

    Settings that have no effect on this run are reset, so that equivalent runs get the same id.
    """
    chosen = {name: value for name, value in given.model_dump().items() if value is not None}
    unset = {k: v for k, v in source.defaults.items() if k not in given.model_fields_set}
    values: dict[str, Any] = source.defaults | chosen | unset
    values |= {"image_size": image_size, "dataset": given.dataset}
    objective = find_objective(given.objective)
    if source.few_shot and not objective.episodic:
        raise SettingsError(
            f"dataset={given.dataset!r} tests on classes that training never sees, so "
            f"objective={given.objective!r} cannot learn it. Use objective='protonet' or 'maml'."
        )
    defaults = _defaults(values, source)
    suited = objective.default_settings(defaults | values)
    values = defaults | suited | values
    if given.geometry == "euclidean" and given.method != "sgd":
        values["method"] = "sam"  # there is no curvature to learn
    kinds: dict[str, type[BaseModel]] = {
        "objective_options": objective.options_type,
        "learner_options": LearnerOptions,
    }
    for name, options in kinds.items():
        usual = suited.get(name, {}) | source.defaults.get(name, {})
        checked = validate(options, usual | values[name], within=name)
        # Always keep an option whose default depends on the run, so that the record's settings
        # reproduce it.
        kept = checked.model_dump(mode="json", include=set(usual))
        values[name] = checked.model_dump(mode="json", exclude_defaults=True) | kept
    values["noise"] = resolve_noise(given.noise, given.dataset)
    if given.precision == "auto":
        gains = has_bfloat16 and not leaves_head_alone(values["backbone"])
        radius = None if values["method"] == "sgd" else values["rho"]
        safe = not rounds_away(radius, values["adaptive_sam"])
        values["precision"] = ("bfloat16" if safe else "tf32") if gains else "float32"
    unused = _without_effect(values, source, objective.episodic)
    settings = validate(Settings, values | {name: IMPLIED_SETTINGS[name] for name in unused})
    _check_combination(settings)
    return settings


def rounds_away(rho: float | None, adaptive: bool) -> bool:
    """Return whether bfloat16 would lose SAM's perturbation.

    Adaptive SAM scales it by each weight's size, so its ρ must be ten times larger.
    """
    return 0 < (rho or 0) < LEAST_BFLOAT16_RHO * (10 if adaptive else 1)


def _defaults(values: dict[str, Any], source: Source) -> dict[str, Any]:
    backbone = values.get("backbone", IMAGE_BACKBONE if source.is_images else "none")
    on_vectors = find_backbone(backbone).takes_vectors
    samples = values.get("train_size", source.train_samples)
    batch_size = values.get("batch_size", 32 if samples < 2000 else 128 if on_vectors else 64)
    enough = math.ceil(MIN_STEPS / math.ceil(samples / batch_size))
    return {
        "backbone": backbone,
        "c": STARTING_C.get(values["geometry"]),
        "epochs": min(max(enough, 12 if on_vectors else source.epochs), MAX_DEFAULT_EPOCHS),
        "batch_size": batch_size,
        "optimizer": "sgd",
        "lr": 1e-3 if values.get("optimizer") == "adam" else _sgd_lr(backbone, values),
        "lr_decay": "step" if values["milestones"] else "cosine",
        "warmup": 0.05,
        "weight_decay": 5e-4,
        "augment": not on_vectors,
        "rho": 0.5 if values["adaptive_sam"] else 0.05,
    }


def _sgd_lr(backbone: str, values: dict[str, Any]) -> float:
    alone, under_backbone = SGD_LR[values["geometry"]]
    # A projection to `dim` is a trained layer before the head, so it counts as a backbone.
    return alone if leaves_head_alone(backbone) and "dim" not in values else under_backbone


def _without_effect(values: dict[str, Any], source: Source, episodic: bool) -> set[str]:
    rules = [
        (values["geometry"] == "euclidean", _HEAD),
        (values["geometry"] == "hnn", ["clip"]),
        (values["method"] == "sgd", _SAM),
        (values["method"] not in ("learned", "paper"), ["learner_options"]),
        (not source.streams, ["image_size"]),
        (not source.is_images or frozen_name(values["backbone"]), ["augment"]),
        (not episodic, _EPISODES),
        (not values["noise"] or isinstance(values["noise"], str), ["noise_kind"]),
    ]
    return {name for applies, names in rules if applies for name in names}


def _check_combination(settings: Settings) -> None:
    if settings.pretrained and not find_backbone(str(settings.backbone)).has_pretrained_weights:
        raise SettingsError(
            f"backbone={settings.backbone!r} has no pretrained weights to start from. "
            "Use an 'imagenet_*' backbone, or leave pretrained out."
        )
    if settings.pretrained and settings.init != "own":
        raise SettingsError("init='fan_in' would overwrite the pretrained weights: give only one.")
    if (settings.lr_decay == "step") != bool(settings.milestones):
        raise SettingsError("lr_decay='step' and milestones go together: give both or neither.")
    _check_learner_options(settings)
    if find_objective(settings.objective).episodic and (settings.noise or settings.imbalance > 1):
        raise SettingsError("Few-shot episodes are balanced and clean: drop imbalance and noise.")
    if settings.c == 0 and settings.method in ("paper", "joint"):
        raise SettingsError(f"method={settings.method!r} can never leave c=0. Start from c > 0.")


def _check_learner_options(settings: Settings) -> None:
    try:
        check_numbers(settings.learner_options)
    except ValueError as error:
        raise SettingsError(f"learner_options: {error}") from None
    if settings.method == "paper" and settings.learner_options.get("guard") is not None:
        raise SettingsError("learner_options['guard'] needs method='learned'.")
