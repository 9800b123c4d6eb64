"""`Objective` and `Stage`, through which the training loop runs every baseline.

Their defaults train with plain cross-entropy, so a baseline overrides only what differs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from hnnlib._utils.model_state import preserved
from hnnlib.backbones.classifier import Classifier
from hnnlib.datasets.batches import BalancedDraws, Batch, in_order, seeded_generator
from hnnlib.datasets.data import Data
from hnnlib.objectives.schedule import Schedule
from hnnlib.objectives.task import Architecture, TrainingTask, make_classifier

#: A class is many-shot with more than 100 training samples, and few-shot with at most 20.
MANY_SHOT, FEW_SHOT = 100, 20


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on one split."""

    #: At least `accuracy`, in percent, and `nll`.
    metrics: dict[str, float]
    #: Results that are not single numbers.
    details: dict[str, Any] = field(default_factory=dict)


@torch.no_grad()
def evaluate_classifier(
    model: nn.Module, batches: Iterable[tuple[Tensor, Tensor]], train_counts: Tensor
) -> Evaluation:
    """Return the accuracy and the loss on these batches.

    If the training classes fall into more than one of the many-, medium- and few-shot groups, each
    group gets an accuracy too.
    """
    classes, scores = len(train_counts), []
    with preserved(model, training=False):
        for x, y in batches:
            logits = model(x).float()
            scores.append((F.cross_entropy(logits, y, reduction="sum")[None], y, logits.argmax(1)))
    losses, y, predicted = (torch.cat(parts).cpu() for parts in zip(*scores, strict=True))
    seen, right = y.bincount(minlength=classes), y[predicted == y].bincount(minlength=classes)
    by_class = 100 * right.double() / seen
    total = float(seen.sum())
    metrics = {
        "accuracy": 100 * float(right.sum()) / total,
        "balanced_accuracy": float(by_class.nanmean()),
        "nll": sum(losses.tolist()) / total,
    }
    many, few = train_counts > MANY_SHOT, train_counts <= FEW_SHOT
    groups = {"many": many, "medium": ~many & ~few, "few": few}
    present = {name: group for name, group in groups.items() if seen[group].sum() > 0}
    if len(present) > 1:
        metrics |= {f"{name}_accuracy": float(by_class[g].nanmean()) for name, g in present.items()}
    per_class = [None if value != value else value for value in by_class.tolist()]
    return Evaluation(metrics, {"per_class_accuracy": per_class})


class Options(BaseModel):
    """An objective's own constants, which a run sets through `objective_options`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Position:
    """A stage's current epoch, counted from 0, and the current step's learning rate."""

    epoch: int
    lr: float


class Stage(nn.Module):
    """One stretch of training with a fresh optimiser. Calling it on a batch gives the loss.

    A checkpoint holds the objective's `state_dict`, and not the stage's. So any state that must
    outlast an epoch belongs in the objective's parameters and buffers.
    """

    #: Whether the run's `method`, such as SAM or curvature learning, applies to this stage. If not,
    #: the stage takes ordinary optimiser steps.
    uses_method = True

    def __init__(
        self, name: str, model: Classifier, task: TrainingTask, schedule: Schedule
    ) -> None:
        super().__init__()
        self.name, self.model, self.task, self.schedule = name, model, task, schedule
        self.loader = task.loader()

    @property
    def steps_per_epoch(self) -> int:
        return len(self.loader)

    @property
    def can_pause(self) -> bool:
        """Whether a checkpoint may be written after this step, in the middle of an epoch."""
        return True

    def trainable(self) -> list[nn.Parameter]:
        """Return the weights to train. The loop freezes all the stage's other weights."""
        return list(self.model.parameters())

    def begin(self) -> None:
        """Called once before the first epoch, and not when a run resumes after it."""

    def batches(self, epoch: int, generator: torch.Generator) -> Iterator[Batch]:
        """Return an epoch's batches.

        Make every random draw here, and none in the loss, because SAM computes each batch's loss
        twice.
        """
        return self.loader.epoch(generator)

    def criterion(self, logits: Tensor, targets: Any) -> Tensor:
        """Return the loss of `model(batch.x)` against `batch.y`. The learner of c uses it too."""
        return F.cross_entropy(logits, targets)

    def forward(self, batch: Batch) -> Tensor:
        return self.criterion(self.model(batch.x), batch.y)

    def learning_rate(self, step: int) -> float:
        return self.schedule.rate(step, self.schedule.epochs * self.steps_per_epoch)

    def share_done(self, epoch: int, step: int) -> float:
        """Return the share of the stage that is done before this step of this epoch.

        It counts steps, not epochs, so that even a short run goes through every phase.
        """
        return (epoch * self.steps_per_epoch + step) / (self.schedule.epochs * self.steps_per_epoch)

    def after_step(self, batch: Batch, position: Position) -> None:
        """Called after the optimiser's step and before the curvature's."""

    def after_epoch(self, epoch: int, validation: Evaluation) -> None:
        """Called with the epoch's validation results. Test results must never steer training."""

    def end(self) -> None:
        """Called once after the last epoch."""


class Objective(nn.Module):
    """A baseline: its models, and the stages that train them. `model` is what it predicts with."""

    options_type: ClassVar[type[Options]] = Options
    #: Few-shot objectives are episodic, and need data whose splits have disjoint classes.
    episodic: ClassVar[bool] = False
    #: Whether a CUDA graph can replay its steps. Its batches must hold only numbers, and tensors of
    #: fixed shapes.
    replayable: ClassVar[bool] = True
    #: Raise it when a change alters results. The runs of this objective then get new ids, and so do
    #: those of any subclass with no version of its own.
    version: ClassVar[int] = 1

    def __init__(self, task: TrainingTask, options: Any) -> None:
        super().__init__()
        self.task, self.options = task, options
        self.model = task.fit(self.make_model(task.architecture, options, task.pretrained))

    @classmethod
    def make_model(
        cls, architecture: Architecture, options: Any, pretrained: bool = False
    ) -> Classifier:
        """Return the untrained `model`. Loading a saved model calls this too, with no data."""
        return make_classifier(architecture, pretrained)

    @classmethod
    def default_settings(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        """Return this objective's changes to the `defaults` of the data set and backbone."""
        return {}

    @classmethod
    def prepare(cls, data: Data, split_seed: int) -> Data:
        """Rearrange the data's splits, before it is subsampled or made long-tailed or noisy."""
        return data

    def stages(self) -> list[Stage]:
        return [Stage("train", self.model, self.task, self.task.schedule)]

    def labels(self) -> tuple[str, ...]:
        """Return the ways in which the run departs from the published algorithm, for its record."""
        return ()

    def validation_batches(self) -> Sequence[tuple[Tensor, Tensor]]:
        """Return the validation batches that the curvature is learned from."""
        task = self.task
        return BalancedDraws(task.data.validation, task.batch_size, task.device, task.seed)

    def diagnostic_batches(self, samples: int) -> list[tuple[Tensor, Tensor]]:
        """Return a fixed, unaugmented sample of the training set, for sharpness and spectra."""
        train = self.task.data.train
        order = torch.randperm(len(train), generator=seeded_generator("diagnostics"))
        return list(in_order(train.take(order[: self.task.limited(samples)]), self.task.device))

    def evaluate(self, model: nn.Module, split: Literal["val", "test"]) -> Evaluation:
        """Return the model's scores on a split. There are none if the data lacks that split."""
        data = self.task.data
        chosen, counts = data.val if split == "val" else data.test, data.class_sizes
        if chosen is None:
            return Evaluation({})
        if counts is None:
            counts = data.train.class_counts(len(data.classes))
        return evaluate_classifier(model, in_order(chosen, self.task.device), counts)
