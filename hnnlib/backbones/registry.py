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
    """How to build a backbone, and what a run needs to know of it beforehand."""

    #: Takes the shape of one input. Returns the headless network and its output's width.
    build: Callable[..., tuple[nn.Module, int]]
    #: The side to which image files are resized, unless the run says otherwise.
    image_size: int = 32
    takes_vectors: bool = False
    has_pretrained_weights: bool = False
    #: Raise it when a change alters results. This backbone's runs then get new ids.
    version: int = 1
    #: The library that computes its layers. A record states it, since other kernels round
    #: differently.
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
    """Return the timm name in "frozen:<timm name>", or None for any other backbone."""
    return backbone.removeprefix(FROZEN_PREFIX) if backbone.startswith(FROZEN_PREFIX) else None


def leaves_head_alone(backbone: str) -> bool:
    """Return whether the backbone has no weights to train, so that only the head learns."""
    return backbone in ("none", "linear") or frozen_name(backbone) is not None


def find_backbone(name: str) -> Backbone:
    return BACKBONES[name] if frozen_name(name) is None else _AFTER_EXTRACTION


@cache
def timm_preprocessing(backbone: str) -> dict[str, Any]:
    """Return the size, crop, mean and deviation that a frozen or "imagenet_*" network expects."""
    from timm.data import resolve_model_data_config

    with torch.random.fork_rng([]):
        if name := frozen_name(backbone):
            return resolve_model_data_config(FrozenExtractor(name, pretrained=False).network)
        return resolve_model_data_config(build_backbone(backbone, (3, 224, 224))[0])


def frozen_size(backbone: str) -> int | None:
    """Return a frozen network's own image size, or None if timm would need a download to know."""
    if (name := frozen_name(backbone)) is None or ":" in name:
        return None
    return max(timm_preprocessing(backbone)["input_size"][1:])


def build_backbone(
    name: str, input_shape: tuple[int, ...], *, pretrained: bool = False
) -> tuple[nn.Module, int]:
    """Return the backbone of this name, and the number of its features."""
    backbone = find_backbone(name)
    if len(input_shape) != 3 and not backbone.takes_vectors:
        raise DataError(
            f"backbone={name!r} takes images, but this data set holds vectors of length "
            f"{input_shape[0]}. Use backbone='none' or 'mlp'."
        )
    return backbone.build(input_shape, **({"pretrained": True} if pretrained else {}))
