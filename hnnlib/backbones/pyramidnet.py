"""The additive PyramidNet of Han et al. (2017), which widens a little in every block."""

from torch import nn

from hnnlib.backbones.blocks import Residual, conv_norm, global_pool, image_channels, pad_channels

_STEM_WIDTH = 16
#: The paper states no α. This is the one that the usual SAM experiments take.
_ALPHA = 270


def pyramidnet110(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """PyramidNet-110 with α = 270 and bottleneck blocks, and its 1,144 features."""
    return _pyramidnet(input_shape, blocks=12, bottleneck=True)


def pyramidnet110_basic(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """PyramidNet-110 with α = 270 and basic blocks, and its 286 features."""
    return _pyramidnet(input_shape, blocks=18, bottleneck=False)


def _pyramidnet(
    input_shape: tuple[int, ...], *, blocks: int, bottleneck: bool
) -> tuple[nn.Module, int]:
    inputs = _STEM_WIDTH
    layers = conv_norm(image_channels(input_shape, "PyramidNet-110"), inputs)
    for index in range(3 * blocks):
        width = round(_STEM_WIDTH + _ALPHA * (index + 1) / (3 * blocks))  # halves go to even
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
