"""The head after any timm model, which may be compiled."""

import timm
from torch import nn

import hnnlib


def hyperbolic_timm(
    name: str, num_classes: int, pretrained: bool = True, backend: str | None = None
) -> nn.Module:
    backbone = timm.create_model(name, pretrained=pretrained, num_classes=0)
    if backend is not None:
        backbone.compile(backend=backend)  # in place, so `state_dict` keeps its names
    # Some models have a hidden layer after the pooling, which `num_features` leaves out.
    return nn.Sequential(backbone, hnnlib.HyperbolicHead(backbone.head_hidden_size, num_classes))
