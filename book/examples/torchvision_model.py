"""The head in the place of a torchvision model's last layer."""

from torch import nn
from torchvision.models import resnet18

import hnnlib


def hyperbolic_resnet(num_classes: int, weights: str | None = "DEFAULT") -> nn.Module:
    model = resnet18(weights=weights)
    model.fc = hnnlib.HyperbolicHead(model.fc.in_features, num_classes)
    return model
