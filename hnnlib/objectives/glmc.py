"""Global and local mixture consistency, or GLMC (Du et al., 2023).

Each pair of samples is mixed twice: globally by mixup, and locally by CutMix. The loss classifies
both mixtures, and draws their features together. During training, its weight moves from a plain
head to one whose classes are rebalanced. Fan et al. call it GL-Mixture.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from hnnlib.backbones.classifier import Classifier, Standardize
from hnnlib.backbones.registry import leaves_head_alone
from hnnlib.datasets.batches import Batch
from hnnlib.datasets.data import send
from hnnlib.datasets.feeding import Feed
from hnnlib.objectives.base import Objective, Options, Stage
from hnnlib.objectives.mixing import draw_box, draw_share, mixed_labels, mixup
from hnnlib.objectives.task import Architecture


class GLMCOptions(Options):
    resample: float = Field(
        0.0, ge=0, description="k: a partner from a class of n has odds n^(−k)."
    )
    reweight: float = Field(1.2, ge=0, description="q: a class of n samples has the weight n^(−q).")
    consistency: float = Field(4.0, ge=0, description="γ: the weight of the consistency loss.")
    projector_dim: int = Field(128, ge=1, description="The width of that loss's projection.")


class TwoHeads(Classifier):
    """GLMC's model. It predicts with `head`, the rebalanced one.

    The plain head, the projector and the predictor serve only to train the backbone.
    """

    def __init__(self, architecture: Architecture, projector_dim: int, pretrained: bool) -> None:
        backbone, width = architecture.make_backbone(pretrained)
        standardize = Standardize(architecture.input_shape)
        super().__init__(standardize, backbone, architecture.make_head(width))
        self.plain_head = architecture.make_head(width)
        self.projector = nn.Linear(width, projector_dim)
        self.predictor = nn.Linear(projector_dim, projector_dim)


class MixtureStage(Stage):
    """Trains on both mixtures of each pair.

    `batch.x` is the global mixture, and `batch.y` holds the weighted soft labels for the rebalanced
    head. The local mixture and the unweighted labels are in `batch.extra`.
    """

    model: TwoHeads

    def __init__(self, objective: Objective) -> None:
        task = objective.task
        super().__init__("train", objective.model, task, task.schedule)
        self.options: GLMCOptions = objective.options
        counts = task.training_counts()
        weights = (counts.min() / counts) ** self.options.reweight
        self.class_weights = weights / weights.mean()
        labels = task.data.train.labels
        self.sampling = labels.bincount().double()[labels] ** -self.options.resample

    def batches(self, epoch: int, generator: torch.Generator) -> Iterator[Batch]:
        loader, classes = self.loader, len(self.class_weights)
        shuffled = loader.epoch_indices(generator)
        resampled = loader.epoch_indices(generator, self.sampling)

        def draw(index: int, a: Tensor, b: Tensor) -> tuple:
            share = draw_share(1.0, generator)
            views = [loader.view(indices, generator) for indices in (a, b, a, b)]
            labels = mixed_labels(loader.labels(a), loader.labels(b), share, classes)
            box = send(draw_box(views[0].shape, share, generator), loader.device)
            return index, share, box, labels, *views

        def mix(index: int, share: float, box: Tensor, labels: Tensor, *views: Tensor) -> Batch:
            alpha = 1 - self.share_done(epoch, index) ** 2
            extra = {"local": views[3].where(box, views[2]), "labels": labels, "plain_share": alpha}
            return Batch(mixup(views[0], views[1], share), labels * self.class_weights, extra)

        return Feed(mix, map(draw, range(len(loader)), shuffled, resampled), loader.device)

    def forward(self, batch: Batch) -> Tensor:
        """Return α·L_plain + (1−α)·L_rebalanced + γ·L_consistency, summed over both mixtures."""
        model, alpha = self.model, batch.extra["plain_share"]
        features = torch.cat([model.features(batch.x), model.features(batch.extra["local"])])
        plain = self.criterion(model.plain_head(features), batch.extra["labels"].repeat(2, 1))
        rebalanced = self.criterion(model.head(features), batch.y.repeat(2, 1))
        projected = model.projector(features)
        other_view = projected.detach().roll(len(batch.x), 0)
        likeness = F.cosine_similarity(model.predictor(projected), other_view).mean()
        return 2 * (alpha * plain + (1 - alpha) * rebalanced - self.options.consistency * likeness)


class GLMC(Objective):
    """Trains on mixup and CutMix of the same pairs, with a plain and a rebalanced head."""

    options_type = GLMCOptions

    @classmethod
    def make_model(
        cls, architecture: Architecture, options: GLMCOptions, pretrained: bool = False
    ) -> Classifier:
        return TwoHeads(architecture, options.projector_dim, pretrained)

    @classmethod
    def default_settings(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        if not leaves_head_alone(defaults["backbone"]):
            return {}
        # With no backbone to train, only the rebalanced loss has an effect. Its weights are small
        # on most samples, and 1−α is small until the learning rate has decayed. So at the usual
        # settings the head would barely learn.
        faster = 1 if defaults["optimizer"] == "adam" else 10
        return {
            "lr": faster * defaults["lr"],
            "weight_decay": 5e-5,
            "objective_options": {"reweight": 1.0},
        }

    def stages(self) -> list[Stage]:
        return [MixtureStage(self)]

    def labels(self) -> tuple[str, ...]:
        labels = []
        if not self.task.data.is_images:
            labels.append("Coordinates are mixed in place of CutMix.")
        if leaves_head_alone(self.task.architecture.backbone):
            labels.append("There is no backbone for the plain head and consistency to train.")
        return tuple(labels)
