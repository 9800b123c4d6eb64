"""The wide residual network of Zagoruyko and Komodakis (2016)."""

from torch import nn

from hnnlib.backbones.blocks import Residual, conv, global_pool, image_channels, stage_plan


def wrn28_2(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """WideResNet-28-2, and its 128 features."""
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
