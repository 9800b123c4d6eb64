"""Gaussian clouded logits, or GCL (Li, Cheung and Lu, 2022).

In training, random noise is subtracted from each class's cosine. The noise is called the class's
*cloud*, and it is larger for rarer classes. The first stage trains the whole network, and the
second trains the head again on balanced classes.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from hnnlib.backbones.classifier import Classifier
from hnnlib.datasets.batches import Batch, class_balancing_weights
from hnnlib.datasets.data import send
from hnnlib.datasets.feeding import Feed
from hnnlib.objectives.base import Objective, Options, Stage
from hnnlib.objectives.cosine import make_cosine_classifier
from hnnlib.objectives.mixing import draw_partners, draw_share, mixup, one_hot
from hnnlib.objectives.schedule import Schedule
from hnnlib.objectives.task import Architecture

#: A cloud's noise has this deviation, and is clamped to ±1.
NOISE_DEVIATION = 1 / 3


class GCLOptions(Options):
    cloud: float = Field(0.5, ge=0, description="The noise on the rarest class's cosine.")
    mixup: float = Field(1.0, gt=0, description="λ is drawn from Beta(mixup, mixup).")
    scale: float = Field(30.0, gt=0, description="Stage 1's logits are cosines times this.")
    classifier_scale: float = Field(20.0, gt=0, description="The same scale, in stage 2.")
    classifier_margin: float = Field(0.1, ge=0, description="Stage 2's margin, in cosine.")
    classifier_epochs: float = Field(0.15, gt=0, description="Stage 2's share of `epochs`.")
    classifier_lr: float = Field(0.02, gt=0, description="Stage 2's share of `lr`.")


class Clouded(NamedTuple):
    """The two labels of each mixed sample, the first one's share, and each cosine's noise."""

    first: Tensor
    second: Tensor
    share: float
    cloud: Tensor


def cloud_sizes(counts: Tensor) -> Tensor:
    """Return each class's δ = ln(n_max/n) / ln(n_max/n_min), or 0 if the classes are balanced.

    >>> cloud_sizes(torch.tensor([100.0, 10.0, 1.0]))
    tensor([0.0000, 0.5000, 1.0000])
    """
    rarity = (counts.max() / counts).log()
    return rarity / rarity.max().clamp(min=1e-12)


class RepresentationStage(Stage):
    """Trains the whole network on mixed samples, with the clouds subtracted from the cosines."""

    def __init__(self, name: str, objective: Objective, schedule: Schedule) -> None:
        super().__init__(name, objective.model, objective.task, schedule)
        self.options: GCLOptions = objective.options
        self.scale = self.options.scale
        self.clouds = self.options.cloud * cloud_sizes(self.task.training_counts())
        self.sampling: Tensor | None = None

    def batches(self, epoch: int, generator: torch.Generator) -> Iterator[Batch]:
        def draw(indices: Tensor) -> tuple:
            x, y = self.loader.view(indices, generator), self.loader.labels(indices)
            share, partners = draw_share(self.options.mixup, generator), draw_partners(y, generator)
            noise = NOISE_DEVIATION * torch.randn(len(y), len(self.clouds), generator=generator)
            cloud = self.clouds * send(noise.abs().clamp(max=1), y.device)
            return x, partners, Clouded(y, y[partners], share, cloud)

        steps = map(draw, self.loader.epoch_indices(generator, self.sampling))
        return Feed(lambda x, i, y: Batch(mixup(x, x[i], y.share), y), steps, self.task.device)

    def criterion(self, logits: Tensor, targets: Clouded) -> Tensor:
        clouded = logits - self.scale * targets.cloud
        return mixup(
            self.loss(clouded, targets.first), self.loss(clouded, targets.second), targets.share
        )

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)


class ClassifierStage(RepresentationStage):
    """Goes on training the head alone, on balanced classes, with a margin and a focal factor."""

    def __init__(self, name: str, objective: Objective, schedule: Schedule) -> None:
        super().__init__(name, objective, schedule)
        self.scale = self.options.classifier_scale
        self.sampling = class_balancing_weights(self.task.data.train.labels)

    def trainable(self) -> list[nn.Parameter]:
        return list(self.model.head.parameters())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.backbone.eval()
        return self

    def begin(self) -> None:
        self.model.head.get_buffer("scale").fill_(self.scale)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the focal loss (1−p_y)·CE, with no gradient through the factor."""
        margins = self.options.classifier_margin * one_hot(labels, len(self.clouds))
        losses = F.cross_entropy(logits - self.scale * margins, labels, reduction="none")
        return (-torch.expm1(-losses.detach()) * losses).mean()

    def end(self) -> None:
        # Unfreeze the backbone, or the final sharpness would be that of the head alone.
        self.model.requires_grad_()


class GCL(Objective):
    """A cosine classifier that is trained with more noise on the logits of rarer classes."""

    options_type = GCLOptions

    @classmethod
    def make_model(
        cls, architecture: Architecture, options: GCLOptions, pretrained: bool = False
    ) -> Classifier:
        return make_cosine_classifier(architecture, options.scale, pretrained)

    def stages(self) -> list[Stage]:
        first = self.task.schedule
        lr = self.options.classifier_lr * first.lr
        second = first.scaled(self.options.classifier_epochs, lr=lr, decay="cosine", warmup=0.0)
        return [
            RepresentationStage("train", self, first),
            ClassifierStage("classifier", self, second),
        ]
