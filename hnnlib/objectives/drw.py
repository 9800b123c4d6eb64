"""Deferred re-weighting (Cao et al., 2019)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from hnnlib.backbones.classifier import Classifier
from hnnlib.datasets.batches import Batch
from hnnlib.datasets.feeding import Feed
from hnnlib.objectives.base import Objective, Options, Stage
from hnnlib.objectives.cosine import make_cosine_classifier
from hnnlib.objectives.mixing import one_hot
from hnnlib.objectives.task import Architecture


class DRWOptions(Options):
    defer: float = Field(0.8, ge=0, le=1, description="The share of training with no weights.")
    beta: float = Field(0.9999, gt=0, lt=1, description="The β of the effective class size.")


class Weighted(NamedTuple):
    labels: Tensor
    #: None while re-weighting is deferred.
    class_weights: Tensor | None


def effective_number_weights(counts: Tensor, beta: float) -> Tensor:
    """w ∝ (1−β)/(1−βⁿ), with mean 1 (Cui et al., 2019).

    >>> effective_number_weights(torch.tensor([1.0, 2.0]), 0.5)
    tensor([1.2000, 0.8000])
    """
    weights = 1 / torch.expm1(counts * math.log(beta))
    return weights / weights.mean()


class DeferredStage(Stage):
    def __init__(self, objective: Objective) -> None:
        task = objective.task
        super().__init__("train", objective.model, task, task.schedule)
        self.options = objective.options
        self.class_weights = effective_number_weights(task.training_counts(), self.options.beta)

    def batches(self, epoch: int, generator: torch.Generator) -> Iterator[Batch]:
        def weighted(index: int, x: Tensor, y: Tensor) -> Batch:
            deferred = self.share_done(epoch, index) < self.options.defer
            return Batch(x, Weighted(y, None if deferred else self.class_weights))

        loader, order = self.loader, enumerate(self.loader.epoch_indices(generator))
        steps = ((index, loader.view(i, generator), loader.labels(i)) for index, i in order)
        return Feed(weighted, steps, loader.device)

    def criterion(self, logits: Tensor, targets: Weighted) -> Tensor:
        """Σ w_y·CE / Σ w_y."""
        return F.cross_entropy(logits, targets.labels, targets.class_weights)


class DRW(Objective):
    """Plain cross-entropy first, then weights that make every class count about equally."""

    options_type = DRWOptions

    def stages(self) -> list[Stage]:
        return [DeferredStage(self)]


class LDAMOptions(DRWOptions):
    margin: float = Field(0.5, ge=0, description="The smallest class's margin, in cosine.")
    scale: float = Field(30.0, gt=0, description="Logits are cosines times this.")


class MarginStage(DeferredStage):
    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        counts = self.task.training_counts()
        self.margins = self.options.margin * (counts.min() / counts) ** 0.25

    def criterion(self, logits: Tensor, targets: Weighted) -> Tensor:
        """DRW's loss of s·(cos_j − m_j·[j=y]), with m_j ∝ n_j^(−1/4)."""
        margins = self.margins * one_hot(targets.labels, len(self.margins))
        return super().criterion(logits - self.options.scale * margins, targets)


class LDAM(Objective):
    """A cosine classifier that asks for wider margins of rarer classes."""

    options_type = LDAMOptions

    @classmethod
    def make_model(
        cls, architecture: Architecture, options: LDAMOptions, pretrained: bool = False
    ) -> Classifier:
        return make_cosine_classifier(architecture, options.scale, pretrained)

    def stages(self) -> list[Stage]:
        return [MarginStage(self)]
