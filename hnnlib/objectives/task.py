"""What a run hands to its objective: the data, the model to build and the schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from hnnlib._utils.precision import without_autocast
from hnnlib.backbones.classifier import Classifier, Standardize
from hnnlib.backbones.registry import build_backbone, leaves_head_alone, timm_preprocessing
from hnnlib.backbones.small import FEATURE_NORM
from hnnlib.datasets.batches import Loader, seeded_generator
from hnnlib.datasets.data import Data, Split
from hnnlib.nn.head import HyperbolicHead
from hnnlib.objectives.schedule import Schedule

Geometry = Literal["euclidean", "hnn", "clipped"]

#: Input statistics come from a sample of about this many values.
_STATISTICS_VALUES = 2**23


class ExactLinear(nn.Linear):
    """A Euclidean head, which stays in float32 under autocast as the hyperbolic ones do."""

    def forward(self, features: Tensor) -> Tensor:
        with without_autocast(features):
            return super().forward(features.to(self.weight.dtype))


@dataclass(frozen=True)
class Architecture:
    """All the settings that are needed to build a model without its data."""

    input_shape: tuple[int, ...]
    num_classes: int
    backbone: str
    geometry: Geometry
    c: float
    #: None unless the geometry is "clipped".
    clip: float | None
    dim: int | None
    balls: int
    shift_scale: float
    rescale_gradient: bool
    logit_scale: float = 1.0

    def make_backbone(self, pretrained: bool = False) -> tuple[nn.Module, int]:
        return build_backbone(self.backbone, self.input_shape, pretrained=pretrained)

    def make_head(
        self, in_features: int, hyperbolic: Callable[..., nn.Module] = HyperbolicHead
    ) -> nn.Module:
        """Return a linear head for the Euclidean geometry, and otherwise a `hyperbolic` one."""
        if self.geometry != "euclidean":
            return hyperbolic(
                in_features,
                self.num_classes,
                dim=self.dim,
                c=self.c,
                clip=self.clip,
                balls=self.balls,
                shift_scale=self.shift_scale,
                rescale_gradient=self.rescale_gradient,
                logit_scale=self.logit_scale,
            )
        if self.dim is None:
            return ExactLinear(in_features, self.num_classes)
        return nn.Sequential(
            ExactLinear(in_features, self.dim), ExactLinear(self.dim, self.num_classes)
        )


@dataclass(frozen=True)
class Episodes:
    """The shape and number of few-shot episodes."""

    ways: int
    shots: int
    queries: int
    per_epoch: int
    test: int


@dataclass(frozen=True)
class TrainingTask:
    """The data and the settings that an objective trains with."""

    data: Data
    architecture: Architecture
    schedule: Schedule
    episodes: Episodes
    batch_size: int
    augment: bool
    pretrained: bool
    seed: int
    device: torch.device
    #: The most samples that a measurement of the model takes, if they are limited.
    eval_size: int | None = None

    def limited(self, samples: int) -> int:
        """Return `samples`, or `eval_size` if that is smaller."""
        return min(samples, self.eval_size or samples)

    def training_counts(self) -> Tensor:
        """Return each class's number of training samples as floats. An empty class counts 1."""
        counts = self.data.train.class_counts(len(self.data.classes))
        return counts.clamp(min=1).float().to(self.device)

    def loader(self, split: Split | None = None) -> Loader:
        """Return a loader of the training set, or of `split`."""
        split = self.data.train if split is None else split
        return Loader(split, self.batch_size, self.device, self.augment, self.data.mirror)

    def fit(self, model: Classifier) -> Classifier:
        """Fit the model's input scaling to the training set, or to its pretrained weights."""
        train = self.data.train
        count = max(_STATISTICS_VALUES // torch.Size(self.data.input_shape).numel(), 2)
        sample = train.read(torch.randperm(len(train), generator=seeded_generator("scale"))[:count])
        bare = leaves_head_alone(self.architecture.backbone)
        model.standardize.fit(sample.cpu(), FEATURE_NORM if bare else None)
        if self.pretrained and sample.shape[1] == 3 and sample.min() >= 0 and sample.max() <= 1:
            config = timm_preprocessing(self.architecture.backbone)
            model.standardize.mean.copy_(torch.tensor(config["mean"]).view(3, 1, 1))
            model.standardize.scale.copy_(1 / torch.tensor(config["std"]).view(3, 1, 1))
        return model


def make_classifier(architecture: Architecture, pretrained: bool = False) -> Classifier:
    backbone, width = architecture.make_backbone(pretrained)
    standardize = Standardize(architecture.input_shape)
    return Classifier(standardize, backbone, architecture.make_head(width))
