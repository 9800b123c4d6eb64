"""timm's networks, as backbones to train or fine-tune, and as frozen feature extractors."""

from difflib import get_close_matches
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hnnlib.backbones.blocks import image_channels
from hnnlib.errors import DataError, MissingDataError, SettingsError

#: A frozen network gets images of at least this size, since ImageNet networks shrink their input 32
#: times.
MIN_IMAGE_SIZE = 64


def imagenet_resnet18(
    input_shape: tuple[int, ...], *, pretrained: bool = False
) -> tuple[nn.Module, int]:
    """Build ResNet-18 in its ImageNet form, which has 512 features."""
    return _imagenet_backbone("resnet18.a1_in1k", input_shape, pretrained)


def imagenet_resnet50(
    input_shape: tuple[int, ...], *, pretrained: bool = False
) -> tuple[nn.Module, int]:
    """Build ResNet-50, which has 2,048 features."""
    return _imagenet_backbone("resnet50.a1_in1k", input_shape, pretrained)


def imagenet_resnext50(
    input_shape: tuple[int, ...], *, pretrained: bool = False
) -> tuple[nn.Module, int]:
    """Build ResNeXt-50 (32x4d), which has 2,048 features."""
    return _imagenet_backbone("resnext50_32x4d.a1_in1k", input_shape, pretrained)


def _imagenet_backbone(
    name: str, input_shape: tuple[int, ...], pretrained: bool
) -> tuple[nn.Module, int]:
    network = timm_network(name, pretrained, in_chans=image_channels(input_shape, name))
    return network, network.num_features


def timm_network(name: str, pretrained: bool, **options: Any) -> Any:
    """Return timm's network without its classifier, or raise MissingDataError.

    A network named "hf-hub:..." downloads its configuration even if it is not pretrained.
    """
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


class FrozenExtractor(nn.Module):
    """Maps images in [0, 1] to the pooled features of the timm model `name`."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, *, pretrained: bool = True) -> None:
        super().__init__()
        import timm

        check_timm_name(name)
        self.network = timm_network(name, pretrained)
        config = timm.data.resolve_model_data_config(self.network)
        self.own_size = config["input_size"][-1]
        fixed = getattr(self.network, "pretrained_cfg", {}).get("fixed_input_size")
        self.fixed_size = tuple(config["input_size"][1:]) if fixed else None
        self.register_buffer("mean", torch.tensor(config["mean"]).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(config["std"]).view(3, 1, 1))
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        size = self.fixed_size or tuple(max(side, MIN_IMAGE_SIZE) for side in images.shape[-2:])
        if images.shape[-2:] != size:
            images = F.interpolate(images, size=size, mode="bilinear", antialias=True)
        images = (images - self.mean) / self.std  # one grey channel broadcasts to three
        try:
            return self.network(images.contiguous(memory_format=torch.channels_last))
        except RuntimeError as error:
            if type(error) is not RuntimeError or min(size) >= self.own_size:
                raise
            raise DataError(
                f"The frozen backbone failed on images of {size[0]}x{size[1]} pixels ({error}). It "
                f"is made for {self.own_size}: use larger ones, or another network."
            ) from None


def check_timm_name(name: str) -> None:
    """Raise SettingsError, with the nearest name, if timm has no such model."""
    import timm

    family, _, tag = name.partition(".")
    known = timm.list_models(f"{family}.*", include_tags=True) if tag else []
    if ":" not in name and (not timm.is_model(name) or (known and name not in known)):
        (near,) = get_close_matches(name if known else family, known or timm.list_models(), 1, 0)
        lacked = f"tag {tag!r} for {family}" if known else f"model {name!r}"
        raise SettingsError(f"timm has no {lacked}. Did you mean 'frozen:{near}'?")
