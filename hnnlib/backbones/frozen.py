"""A pretrained timm network, used as a fixed feature extractor."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hnnlib.errors import MissingDataError, SettingsError

#: Smaller images are enlarged to this size: ImageNet networks shrink their input 32 times.
MIN_IMAGE_SIZE = 64


class FrozenExtractor(nn.Module):
    """Maps images in [0, 1] to the pooled features of the timm model `name`."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, *, pretrained: bool = True) -> None:
        super().__init__()
        import timm

        check_timm_name(name)
        try:
            self.network = timm.create_model(name, pretrained=pretrained, num_classes=0)
        except (OSError, RuntimeError) as error:
            raise MissingDataError(
                f"The weights of the timm model {name!r} could not be loaded ({error}). "
                "Download them on a machine that reaches huggingface.co, and copy its HF_HOME."
            ) from None
        config = timm.data.resolve_model_data_config(self.network)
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
        return self.network(images.contiguous(memory_format=torch.channels_last))


def check_timm_name(name: str) -> None:
    import difflib

    import timm

    if ":" not in name and not timm.is_model(name):
        nearest = difflib.get_close_matches(name.split(".")[0], timm.list_models(), n=1, cutoff=0)
        raise SettingsError(f"timm has no model {name!r}. Did you mean 'frozen:{nearest[0]}'?")
