"""timm's ImageNet networks, to be trained from scratch or fine-tuned."""

from typing import Any

from torch import nn

from hnnlib.backbones.blocks import image_channels
from hnnlib.errors import MissingDataError


def imagenet_resnet18(
    input_shape: tuple[int, ...], *, pretrained: bool = False
) -> tuple[nn.Module, int]:
    """ResNet-18 with the 7x7 stem, and its 512 features."""
    return _timm_network("resnet18.a1_in1k", input_shape, pretrained)


def imagenet_resnet50(
    input_shape: tuple[int, ...], *, pretrained: bool = False
) -> tuple[nn.Module, int]:
    """ResNet-50, and its 2,048 features."""
    return _timm_network("resnet50.a1_in1k", input_shape, pretrained)


def imagenet_resnext50(
    input_shape: tuple[int, ...], *, pretrained: bool = False
) -> tuple[nn.Module, int]:
    """ResNeXt-50 (32x4d), and its 2,048 features."""
    return _timm_network("resnext50_32x4d.a1_in1k", input_shape, pretrained)


def _timm_network(
    name: str, input_shape: tuple[int, ...], pretrained: bool
) -> tuple[nn.Module, int]:
    network = timm_network(name, pretrained, in_chans=image_channels(input_shape, name))
    return network, network.num_features


def timm_network(name: str, pretrained: bool, **options: Any) -> Any:
    """The headless network. One named "hf-hub:..." needs its configuration even with no weights."""
    import timm

    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except (OSError, RuntimeError, ValueError) as error:
        part = "pretrained weights" if pretrained else "configuration of"
        model = name.partition(":")[2] or f"timm/{name}"
        raise MissingDataError(
            f"The {part} {model} could not be loaded ({error}). Run `hf download {model}` on a "
            "machine that reaches huggingface.co, and copy its cache (HF_HOME, by default "
            "~/.cache/huggingface) to this one. Or choose backbone='convnet', which trains from "
            "scratch and so needs far more images."
        ) from None
