import os
import subprocess
import sys

import pytest
import torch

from hnnlib.backbones.blocks import Residual
from hnnlib.backbones.resnet import (
    pyramidnet110,
    pyramidnet110_basic,
    resnet12,
    resnet18,
    resnet32,
    resnet32x4,
    wrn28_2,
)
from hnnlib.backbones.small import conv4, convnet_tiny
from hnnlib.backbones.timm_networks import imagenet_resnet18, imagenet_resnet50, imagenet_resnext50
from hnnlib.errors import DataError

# Image side, features, trainable parameters with no head, and the last feature map's side.
# The ImageNet counts are torchvision's published ones, less the 1000-class head.
PUBLISHED = {
    convnet_tiny: (32, 128, 16 * 3 * 32 + 9 * 32 * 64 + 9 * 64 * 128 + 2 * (32 + 64 + 128), 2),
    resnet18: (32, 512, 11_168_832, 4),
    resnet32: (32, 64, 463_504, 8),
    resnet32x4: (32, 256, 7_383_616, 8),
    wrn28_2: (32, 128, 1_466_320, 8),
    pyramidnet110: (32, 1144, 18_312_337, 8),
    pyramidnet110_basic: (32, 286, 28_482_607, 8),
    resnet12: (84, 640, 12_424_320, 5),
    conv4: (84, 1600, 112_832, 5),
    imagenet_resnet18: (224, 512, 11_689_512 - 513_000, 7),
    imagenet_resnet50: (224, 2048, 25_557_032 - 2_049_000, 7),
    imagenet_resnext50: (224, 2048, 25_028_904 - 2_049_000, 7),
}
every_backbone = pytest.mark.parametrize("build", PUBLISHED, ids=lambda build: build.__name__)


@every_backbone
def test_parameter_count_and_shapes_are_the_published_ones(build):
    side, features, parameters, last_side = PUBLISHED[build]
    with torch.device("meta"):
        network, width = build((3, side, side))
    assert sum(p.numel() for p in network.parameters() if p.requires_grad) == parameters

    shapes = []
    for layer in network.children():
        layer.register_forward_hook(lambda _, __, output: shapes.append(output.shape))
    assert network(torch.empty(2, 3, side, side, device="meta")).shape == (2, features)
    assert width == features
    assert [shape for shape in shapes if len(shape) == 4 and shape[-1] > 1][-1][-1] == last_side


@every_backbone
def test_any_channel_count_and_odd_sizes_work(build):
    with torch.device("meta"):
        network, width = build((5, 17, 35))
        assert network(torch.empty(2, 5, 17, 35)).shape == (2, width)


@every_backbone
def test_vectors_are_refused(build):
    with pytest.raises(DataError, match=r"shape \(64,\)"):
        build((64,))


@pytest.mark.parametrize("build", [conv4, resnet12])
def test_images_that_would_pool_to_nothing_are_refused(build):
    with pytest.raises(DataError, match=r"at least 16x16.*15x40"):
        build((3, 15, 40))


@pytest.mark.parametrize("build", [resnet32, wrn28_2, conv4])
def test_every_weight_gets_a_gradient(build):
    torch.manual_seed(0)
    network, _ = build((1, 16, 16))
    network(torch.randn(4, 1, 16, 16)).square().sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in network.parameters())


def test_resnet32_shortcut_keeps_every_second_pixel_between_zero_channels():
    network, _ = resnet32((3, 32, 32))
    shortcut = next(m.shortcut for m in network if isinstance(m, Residual) and len(m.shortcut))
    x = torch.randn(2, 16, 5, 5)
    zeros = torch.zeros(2, 8, 3, 3)
    assert torch.equal(shortcut(x), torch.cat([zeros, x[..., ::2, ::2], zeros], dim=1))


def test_resnet12_drops_blocks_only_in_training():
    torch.manual_seed(0)
    network, _ = resnet12((3, 32, 32))
    x = torch.randn(2, 3, 32, 32)
    with torch.no_grad():
        assert not torch.equal(network(x), network(x))
        assert torch.equal(network.eval()(x), network(x))


@pytest.mark.slow
def test_weights_that_cannot_be_had_are_named(tmp_path):
    # A process of its own, since the hub client reads its environment when it is imported.
    code = "from hnnlib.backbones.timm_networks import imagenet_resnet18 as build; "
    code += "build((3, 9, 9), pretrained=True)"
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], env=offline, capture_output=True)
    assert b"MissingDataError: The pretrained weights timm/resnet18.a1_in1k" in result.stderr
