"""Residual networks for small images (He et al., 2016): a 3x3 stem and no max-pooling."""

from collections.abc import Callable

from torch import nn

from hnnlib.backbones.blocks import (
    Residual,
    conv_norm,
    global_pool,
    image_channels,
    pad_channels,
    stage_plan,
)


def resnet18(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """ResNet-18 in its CIFAR form, and its 512 features."""
    channels = image_channels(input_shape, "ResNet-18")
    return _resnet(channels, (64, 128, 256, 512), 2, _projection_shortcut)


def resnet32(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """ResNet-32 as the long-tail baselines use it, and its 64 features."""
    return _resnet(image_channels(input_shape, "ResNet-32"), (16, 32, 64), 5, _padded_shortcut)


def resnet32x4(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """The four times wider ResNet-32 of GLMC, and its 256 features."""
    return _resnet(image_channels(input_shape, "ResNet-32"), (64, 128, 256), 5, _padded_shortcut)


def _projection_shortcut(inputs: int, outputs: int) -> list[nn.Module]:
    return conv_norm(inputs, outputs, size=1, stride=2)


def _padded_shortcut(inputs: int, outputs: int) -> list[nn.Module]:
    """He et al.'s option A: every second pixel, between equal blocks of zero channels."""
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
