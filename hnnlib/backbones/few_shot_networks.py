"""The two usual few-shot backbones. Each halves the image four times."""

from torch import nn

from hnnlib.backbones.blocks import Residual, conv_norm, global_pool, image_channels

_TOTAL_STRIDE = 16
_SLOPE = 0.1
_DROP_RATE = 0.1
_DROP_BLOCK_SIZE = 5


def conv4(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Conv-4-64 (Vinyals et al., 2016), flattened: 1,600 features at 84 pixels, 256 at 32."""
    channels = image_channels(input_shape, "Conv-4", min_size=_TOTAL_STRIDE)
    layers: list[nn.Module] = []
    for inputs in (channels, 64, 64, 64):
        layers += [*conv_norm(inputs, 64), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    rows, columns = (side // _TOTAL_STRIDE for side in input_shape[1:])
    return nn.Sequential(*layers, nn.Flatten()), 64 * rows * columns


def resnet12(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """ResNet-12 (Lee et al., 2019), with DropBlock in its last two blocks, and 640 features."""
    from torchvision.ops import DropBlock2d

    inputs = image_channels(input_shape, "ResNet-12", min_size=_TOTAL_STRIDE)
    side = min(input_shape[1:])
    layers: list[nn.Module] = []
    for index, width in enumerate((64, 160, 320, 640)):
        branch = [*conv_norm(inputs, width), nn.LeakyReLU(_SLOPE)]
        branch += [*conv_norm(width, width), nn.LeakyReLU(_SLOPE), *conv_norm(width, width)]
        block = Residual(branch, conv_norm(inputs, width, size=1))
        layers += [block, nn.LeakyReLU(_SLOPE), nn.MaxPool2d(2)]
        inputs, side = width, side // 2
        if index >= 2:
            largest_odd_fit = side if side % 2 else side - 1
            layers.append(DropBlock2d(_DROP_RATE, min(_DROP_BLOCK_SIZE, largest_odd_fit)))
    return nn.Sequential(*layers, *global_pool()), inputs
