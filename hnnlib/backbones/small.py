"""Small backbones with no residual connections. Most train in seconds or minutes on a CPU."""

import math
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from hnnlib.backbones.blocks import conv_norm, global_pool, image_channels

#: Inputs that go straight to the head are scaled to this root-mean-square norm, whatever their
#: units and dimension.
FEATURE_NORM = 4.0
#: The norm to which `linear` shrinks them, which leaves all but outliers inside a clipping radius
#: of 1.
LINEAR_NORM = 0.35
CONVNET_WIDTHS = (32, 64, 64, 128, 128)
CONVNET_STRIDES = (2, 2, 1, 2, 1)
MLP_WIDTH = 128
TINY_WIDTHS = (32, 64, 128)
TINY_PATCH = 4
#: Conv-4 halves the image four times.
CONV4_STRIDE = 16


def none(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build a backbone that only flattens the inputs."""
    return nn.Flatten(), math.prod(input_shape)


def linear(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build a backbone that shrinks the inputs, and appends a constant feature.

    Clipping then loses no information. It shrinks the constant along with the inputs, so the
    constant still shows how long the vector was.
    """
    return _Lifted(), math.prod(input_shape) + 1


class _Lifted(nn.Flatten):
    def forward(self, input: Tensor) -> Tensor:
        return LINEAR_NORM * F.pad(super().forward(input) / FEATURE_NORM, (0, 1), value=1.0)


def mlp(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build a network with one hidden layer."""
    hidden = nn.Linear(math.prod(input_shape), MLP_WIDTH)
    return nn.Sequential(nn.Flatten(), hidden, nn.ReLU()), MLP_WIDTH


def convnet(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build five 3×3 convolutions with BatchNorm, three of them strided, and average pooling."""
    widths = pairwise((input_shape[0], *CONVNET_WIDTHS))
    convolutions = [
        nn.Conv2d(narrow, wide, 3, stride, padding=1, bias=False)
        for (narrow, wide), stride in zip(widths, CONVNET_STRIDES, strict=True)
    ]
    return _stack(convolutions)


def convnet_tiny(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build 4×4 patches and two strided convolutions, with a tenth of `convnet`'s arithmetic."""
    channels = image_channels(input_shape, "The tiny ConvNet", min_size=TINY_PATCH)
    convolutions = [nn.Conv2d(channels, TINY_WIDTHS[0], TINY_PATCH, TINY_PATCH, bias=False)]
    convolutions += [nn.Conv2d(*pair, 3, 2, 1, bias=False) for pair in pairwise(TINY_WIDTHS)]
    return _stack(convolutions)


def conv4(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build Conv-4-64 (Vinyals et al., 2016). It has 1,600 features at 84 pixels, and 256 at 32."""
    channels = image_channels(input_shape, "Conv-4", min_size=CONV4_STRIDE)
    layers: list[nn.Module] = []
    for inputs in (channels, 64, 64, 64):
        layers += [*conv_norm(inputs, 64), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    rows, columns = (side // CONV4_STRIDE for side in input_shape[1:])
    return nn.Sequential(*layers, nn.Flatten()), 64 * rows * columns


def _stack(convolutions: list[nn.Conv2d]) -> tuple[nn.Module, int]:
    layers: list[nn.Module] = []
    for convolution in convolutions:
        layers += [convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *global_pool()), convolutions[-1].out_channels
