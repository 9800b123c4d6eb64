"""The pieces that the convolutional backbones share."""

from torch import Tensor, nn

from hnnlib.errors import DataError


def image_channels(input_shape: tuple[int, ...], network: str, *, min_size: int = 1) -> int:
    """Return the number of channels, or raise DataError if `network` cannot take this shape."""
    if len(input_shape) != 3:
        raise DataError(
            f"{network} takes images of shape (channels, height, width), but these inputs have "
            f"shape {tuple(input_shape)}. Use backbone='none' for feature vectors."
        )
    channels, height, width = input_shape
    if min(height, width) < min_size:
        raise DataError(
            f"{network} needs images of at least {min_size}x{min_size} pixels, but these are "
            f"{height}x{width}. Enlarge them, or use backbone='convnet'."
        )
    return channels


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    """Return a padded, bias-free convolution with the initialisation of He et al. (2015)."""
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def conv_norm(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [conv(inputs, outputs, size, stride), nn.BatchNorm2d(outputs)]


def global_pool() -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]


def stage_plan(widths: tuple[int, ...], blocks: int) -> list[tuple[int, int]]:
    """Return each block's width and stride. Every stage but the first starts with a stride of 2.

    >>> stage_plan((16, 32), blocks=2)
    [(16, 1), (16, 1), (32, 2), (32, 1)]
    """
    return [
        (width, 2 if stage > 0 and block == 0 else 1)
        for stage, width in enumerate(widths)
        for block in range(blocks)
    ]


class Residual(nn.Module):
    """Computes branch(x) + shortcut(x). An empty shortcut is the identity."""

    def __init__(self, branch: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)
        self.shortcut = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


def pad_channels(before: int, after: int) -> nn.Module:
    """Return a layer that adds channels of zeros, to widen a shortcut with no parameters."""
    return nn.ZeroPad3d((0, 0, 0, 0, before, after))
