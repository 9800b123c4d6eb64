"""Deferred re-weighting (DRW), and the LDAM loss that builds on it (Cao et al., 2019)."""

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
    defer: float = Field(0.8, ge=0, le=1, description="The share of training before re-weighting.")
    beta: float = Field(0.9999, gt=0, lt=1, description="The β of the effective class size.")


class Weighted(NamedTuple):
    """A batch's labels, and the weight of each class in the loss."""

    labels: Tensor
    #: None while re-weighting is deferred.
    class_weights: Tensor | None


def effective_number_weights(counts: Tensor, beta: float) -> Tensor:
    """Return class weights ∝ (1−β)/(1−βⁿ), with mean 1 (Cui et al., 2019).

    >>> effective_number_weights(torch.tensor([1.0, 2.0]), 0.5)
    tensor([1.2000, 0.8000])
    """
    weights = 1 / torch.expm1(counts * math.log(beta))
    return weights / weights.mean()


class DeferredStage(Stage):
    """Trains with cross-entropy, and weights the classes once `defer` of the steps are done."""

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
        """Return the weighted mean of the cross-entropy, Σ w_y·CE / Σ w_y."""
        return F.cross_entropy(logits, targets.labels, targets.class_weights)


class DRW(Objective):
    """Trains with plain cross-entropy, and then with weights that even out the classes."""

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
        """Return DRW's loss of the logits s·(cos_j − m_j·[j=y]), with margins m_j ∝ n_j^(−1/4)."""
        margins = self.margins * one_hot(targets.labels, len(self.margins))
        return super().criterion(logits - self.options.scale * margins, targets)


class LDAM(Objective):
    """Label-distribution-aware margins: a cosine classifier with wider ones for rare classes."""

    options_type = LDAMOptions

    @classmethod
    def make_model(
        cls, architecture: Architecture, options: LDAMOptions, pretrained: bool = False
    ) -> Classifier:
        return make_cosine_classifier(architecture, options.scale, pretrained)

    def stages(self) -> list[Stage]:
        return [MarginStage(self)]
