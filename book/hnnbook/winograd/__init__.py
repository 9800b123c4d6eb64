"""A faster pass through ResNet-32, in float32 on a CPU.

torch convolves directly there. Winograd's algorithm, which cuDNN has on a GPU, gives the same
float32 result up to rounding with a quarter of the multiplications. Hessian products
are finite differences of such passes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from torch import nn

from hnnbook.winograd.resnet import FastResNet32
from hnnlib.backbones.registry import BACKBONES
from hnnlib.backbones.resnet import resnet32


def fast_resnet32(input_shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    network, width = resnet32(input_shape)
    return FastResNet32(*network.children()), width


@contextmanager
def in_use() -> Iterator[None]:
    """In this process. Runs keep their names, and their checkpoints open with or without it."""
    fast = replace(BACKBONES["resnet32"], build=fast_resnet32, kernels="winograd")
    with patch.dict(BACKBONES, resnet32=fast):
        yield
