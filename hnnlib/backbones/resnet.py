"""Residual networks for small images, with a 3×3 first convolution.

They are the ResNets of He et al. (2016), the wide ResNet of Zagoruyko and Komodakis (2016), the
additive PyramidNet of Han et al. (2017), and the ResNet-12 of few-shot learning.
"""

from collections.abc import Callable

from torch import nn

from hnnlib.backbones.blocks import (
    Residual,
    conv,
    conv_norm,
    global_pool,
    image_channels,
    pad_channels,
    stage_plan,
)

_PYRAMID_STEM = 16
#: The channels that PyramidNet gains from its first block to its last. Fan et al. do not state this
#: α, so it is the one that the usual SAM experiments take.
_PYRAMID_ALPHA = 270

#: ResNet-12's constants.
_LEAKY_SLOPE = 0.1
_DROP_RATE = 0.1
_DROP_BLOCK_SIZE = 5


def resnet18(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build ResNet-18 in its CIFAR form, which has 512 features."""
    channels = image_channels(input_shape, "ResNet-18")
    return _resnet(channels, (64, 128, 256, 512), 2, _projection_shortcut)


def resnet32(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build ResNet-32 as the long-tail baselines use it, which has 64 features."""
    return _resnet(image_channels(input_shape, "ResNet-32"), (16, 32, 64), 5, _padded_shortcut)


def resnet32x4(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build the four times wider ResNet-32 of GLMC, which has 256 features."""
    return _resnet(image_channels(input_shape, "ResNet-32"), (64, 128, 256), 5, _padded_shortcut)


def _projection_shortcut(inputs: int, outputs: int) -> list[nn.Module]:
    return conv_norm(inputs, outputs, size=1, stride=2)


def _padded_shortcut(inputs: int, outputs: int) -> list[nn.Module]:
    """Return He et al.'s option A, which takes every second pixel and pads channels with zeros."""
    margin = (outputs - inputs) // 2
    return [nn.AvgPool2d(1, stride=2), pad_channels(margin, margin)]


def _resnet(
    channels: int,
    widths: tuple[int, ...],
    blocks: int,
    halving_shortcut: Callable[[int, int], list[nn.Module]],
) -> tuple[nn.Module, int]:
    inputs = widths[0]
    layers = [*conv_norm(channels, inputs), nn.ReLU(inplace=True)]
    for width, stride in stage_plan(widths, blocks):
        branch = [*conv_norm(inputs, width, stride=stride), nn.ReLU(inplace=True)]
        branch += conv_norm(width, width)
        shortcut = halving_shortcut(inputs, width) if stride == 2 else []
        layers += [Residual(branch, shortcut), nn.ReLU(inplace=True)]
        inputs = width
    return nn.Sequential(*layers, *global_pool()), inputs


def wrn28_2(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build WideResNet-28-2, which has 128 features."""
    inputs = 16
    layers: list[nn.Module] = [conv(image_channels(input_shape, "WideResNet-28-2"), inputs)]
    for width, stride in stage_plan((32, 64, 128), blocks=4):
        branch = [conv(inputs, width, stride=stride), *_activation(width), conv(width, width)]
        if width == inputs:
            layers.append(Residual([*_activation(inputs), *branch], []))
        else:  # a shortcut that changes the width reads the activated input too
            layers += [*_activation(inputs), Residual(branch, [conv(inputs, width, 1, stride)])]
        inputs = width
    return nn.Sequential(*layers, *_activation(inputs), *global_pool()), inputs


def _activation(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


def pyramidnet110(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build PyramidNet-110 with α = 270 and bottleneck blocks, which has 1,144 features."""
    return _pyramidnet(input_shape, blocks=12, bottleneck=True)


def pyramidnet110_basic(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build PyramidNet-110 with α = 270 and basic blocks, which has 286 features."""
    return _pyramidnet(input_shape, blocks=18, bottleneck=False)


def _pyramidnet(
    input_shape: tuple[int, ...], *, blocks: int, bottleneck: bool
) -> tuple[nn.Module, int]:
    inputs = _PYRAMID_STEM
    layers = conv_norm(image_channels(input_shape, "PyramidNet-110"), inputs)
    for index in range(3 * blocks):
        width = round(
            _PYRAMID_STEM + _PYRAMID_ALPHA * (index + 1) / (3 * blocks)
        )  # halves go to even
        stride = 2 if index in (blocks, 2 * blocks) else 1
        outputs = 4 * width if bottleneck else width
        if bottleneck:
            opening = [*conv_norm(inputs, width, 1), nn.ReLU(inplace=True)]
            opening += conv_norm(width, width, 3, stride)
        else:
            opening = conv_norm(inputs, width, 3, stride)
        closing = conv_norm(width, outputs, 1 if bottleneck else 3)
        shortcut = [pad_channels(0, outputs - inputs)]
        if stride == 2:
            shortcut.insert(0, nn.AvgPool2d(2, ceil_mode=True))  # rounds odd sizes as conv does
        branch = [nn.BatchNorm2d(inputs), *opening, nn.ReLU(inplace=True), *closing]
        layers.append(Residual(branch, shortcut))
        inputs = outputs
    layers += [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), *global_pool()]
    return nn.Sequential(*layers), inputs


def resnet12(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Build ResNet-12 (Lee et al., 2019), which has 640 features.

    Each of its four blocks halves the image, and the last two are followed by DropBlock.
    """
    from torchvision.ops import DropBlock2d

    inputs = image_channels(input_shape, "ResNet-12", min_size=16)
    side = min(input_shape[1:])
    layers: list[nn.Module] = []
    for index, width in enumerate((64, 160, 320, 640)):
        branch = [*conv_norm(inputs, width), nn.LeakyReLU(_LEAKY_SLOPE)]
        branch += [*conv_norm(width, width), nn.LeakyReLU(_LEAKY_SLOPE), *conv_norm(width, width)]
        block = Residual(branch, conv_norm(inputs, width, size=1))
        layers += [block, nn.LeakyReLU(_LEAKY_SLOPE), nn.MaxPool2d(2)]
        inputs, side = width, side // 2
        if index >= 2:
            largest_odd_fit = side if side % 2 else side - 1
            layers.append(DropBlock2d(_DROP_RATE, min(_DROP_BLOCK_SIZE, largest_odd_fit)))
    return nn.Sequential(*layers, *global_pool()), inputs
