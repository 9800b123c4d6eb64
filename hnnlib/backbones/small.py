"""Networks that train in seconds or minutes on a CPU."""

import math
from itertools import pairwise

from torch import nn

CONVNET_WIDTHS = (32, 64, 64, 128, 128)
CONVNET_STRIDES = (2, 2, 1, 2, 1)
MLP_WIDTH = 128


def none(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """The inputs themselves, flattened."""
    return nn.Flatten(), math.prod(input_shape)


def mlp(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """One hidden layer."""
    hidden = nn.Linear(math.prod(input_shape), MLP_WIDTH)
    return nn.Sequential(nn.Flatten(), hidden, nn.ReLU()), MLP_WIDTH


def convnet(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Five 3×3 convolutions with BatchNorm, three of them strided, then average pooling."""
    layers: list[nn.Module] = []
    widths = pairwise((input_shape[0], *CONVNET_WIDTHS))
    for (narrow, wide), stride in zip(widths, CONVNET_STRIDES, strict=True):
        convolution = nn.Conv2d(narrow, wide, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(wide), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), CONVNET_WIDTHS[-1]
