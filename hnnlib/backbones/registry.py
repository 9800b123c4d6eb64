"""The backbones that a run can name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import nn

from hnnlib.backbones import resnet, small, timm_networks
from hnnlib.backbones.timm_networks import FrozenExtractor
from hnnlib.errors import DataError

FROZEN_PREFIX = "frozen:"


@dataclass(frozen=True)
class Backbone:
    #: Takes the shape of one input. Returns the headless network and its output's width.
    build: Callable[..., tuple[nn.Module, int]]
    #: The side to which image files are resized, unless the run says otherwise.
    image_size: int = 32
    takes_vectors: bool = False
    has_pretrained_weights: bool = False
    #: Raise it when a change alters results. That renames this backbone's runs.
    version: int = 1
    #: What computes its passes. A record states it, since other kernels round differently.
    kernels: str = "torch"


BACKBONES = {
    "none": Backbone(small.none, takes_vectors=True),
    "linear": Backbone(small.linear, takes_vectors=True),
    "mlp": Backbone(small.mlp, takes_vectors=True),
    "convnet": Backbone(small.convnet, 64),
    "convnet_tiny": Backbone(small.convnet_tiny),
    "resnet18": Backbone(resnet.resnet18),
    "resnet32": Backbone(resnet.resnet32),
    "resnet32x4": Backbone(resnet.resnet32x4),
    "wrn28_2": Backbone(resnet.wrn28_2),
    "pyramidnet110": Backbone(resnet.pyramidnet110),
    "pyramidnet110_basic": Backbone(resnet.pyramidnet110_basic),
    "conv4": Backbone(small.conv4, 84),
    "resnet12": Backbone(resnet.resnet12, 84),
    "imagenet_resnet18": Backbone(
        timm_networks.imagenet_resnet18, 224, has_pretrained_weights=True
    ),
    "imagenet_resnet50": Backbone(
        timm_networks.imagenet_resnet50, 224, has_pretrained_weights=True
    ),
    "imagenet_resnext50": Backbone(
        timm_networks.imagenet_resnext50, 224, has_pretrained_weights=True
    ),
}
#: A frozen network runs once, before training, which then sees only its features.
_AFTER_EXTRACTION = Backbone(small.none, 224, takes_vectors=True)


def frozen_name(backbone: str) -> str | None:
    """The timm name in "frozen:<timm name>", or None for any other backbone."""
    return backbone.removeprefix(FROZEN_PREFIX) if backbone.startswith(FROZEN_PREFIX) else None


def leaves_head_alone(backbone: str) -> bool:
    """Whether the backbone has no weights to train."""
    return backbone in ("none", "linear") or frozen_name(backbone) is not None


def find_backbone(name: str) -> Backbone:
    return BACKBONES[name] if frozen_name(name) is None else _AFTER_EXTRACTION


@cache
def timm_preprocessing(backbone: str) -> dict[str, Any]:
    """What the `pretrained_cfg` of a frozen or an "imagenet_*" backbone asks of its inputs."""
    from timm.data import resolve_model_data_config

    with torch.random.fork_rng([]):
        if name := frozen_name(backbone):
            return resolve_model_data_config(FrozenExtractor(name, pretrained=False).network)
        return resolve_model_data_config(build_backbone(backbone, (3, 224, 224))[0])


def frozen_size(backbone: str) -> int | None:
    """The side of a frozen network's own images, if timm knows it without a download."""
    if (name := frozen_name(backbone)) is None or ":" in name:
        return None
    return max(timm_preprocessing(backbone)["input_size"][1:])


def build_backbone(
    name: str, input_shape: tuple[int, ...], *, pretrained: bool = False
) -> tuple[nn.Module, int]:
    backbone = find_backbone(name)
    if len(input_shape) != 3 and not backbone.takes_vectors:
        raise DataError(
            f"backbone={name!r} takes images, but this data set holds vectors of length "
            f"{input_shape[0]}. Use backbone='none' or 'mlp'."
        )
    return backbone.build(input_shape, **({"pretrained": True} if pretrained else {}))
