"""A whole model: fixed input scaling, a backbone and a head."""

import math

import torch
from torch import Tensor, nn


class Standardize(nn.Module):
    """Centres and scales images by channel, and vectors by coordinate.

    It is part of the model, so that a saved model and an attack both work on raw inputs.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__()
        shape = (input_shape[0], *[1] * (len(input_shape) - 1))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def fit(self, sample: Tensor, norm: float | None = None) -> None:
        """Set the mean and scale so that `sample` gets zero mean and unit variance.

        With `norm`, its rows get that root-mean-square norm instead. A constant feature becomes 0.
        """
        deviation, mean = torch.std_mean(sample.double(), (0, *range(2, sample.ndim)), correction=0)
        constant = deviation <= 1e-7 * mean.abs()
        factor = 1.0 if norm is None else norm / math.sqrt(sample[0].numel())
        self.mean.copy_(mean.view_as(self.mean))
        self.scale.copy_(torch.where(constant, 0.0, factor / deviation).view_as(self.scale))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.scale


class Classifier(nn.Module):
    """Maps raw inputs to logits.

    The input may have several leading axes, as an episode does. The backbone sees them flattened,
    and the head sees them as they were.
    """

    def __init__(self, standardize: Standardize, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.standardize, self.backbone, self.head = standardize, backbone, head

    def features(self, x: Tensor) -> Tensor:
        sample_axes = self.standardize.mean.ndim
        flat = self.standardize(x).reshape(-1, *x.shape[-sample_axes:])
        if flat.ndim == 4:
            flat = flat.contiguous(memory_format=torch.channels_last)
        return self.backbone(flat).reshape(*x.shape[:-sample_axes], -1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
