"""Enhanced meta label correction, or EMLC (Taraday and Baskin, 2023).

A teacher predicts each noisy sample's class, and a gate decides how far to trust that prediction
over the given label. The student trains on the corrected labels. Every few steps, the teacher and
the gate are updated so that those steps would have lowered the student's loss on the clean set.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.func import functional_call

from hnnlib._utils import distributed
from hnnlib._utils.derivatives import flatten, unflatten
from hnnlib._utils.model_state import preserved
from hnnlib.backbones.registry import leaves_head_alone
from hnnlib.datasets.batches import Batch
from hnnlib.datasets.feeding import Feed
from hnnlib.objectives.base import Evaluation, Options, Position, Stage
from hnnlib.objectives.clean_set import CleanSetObjective, ObjectiveStage
from hnnlib.objectives.mixing import one_hot
from hnnlib.objectives.task import TrainingTask

GATE_WIDTH = 128

#: The peak learning rate for a linear teacher on standardised features, with no momentum.
LINEAR_TEACHER_RATE = 3.0


class Gate(nn.Module):
    """Gives the logit of the probability that a sample's label is right."""

    def __init__(self, in_features: int, num_classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(num_classes, GATE_WIDTH)
        hidden = nn.Linear(in_features + GATE_WIDTH, GATE_WIDTH)
        self.mlp = nn.Sequential(hidden, nn.ReLU(), nn.Linear(GATE_WIDTH, 1))

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.mlp(torch.cat([features, self.embedding(labels)], 1))


def corrected_labels(gate_logits: Tensor, teacher_logits: Tensor, labels: Tensor) -> Tensor:
    """Return the soft labels q = g·onehot(label) + (1−g)·softmax(teacher), for the gate g.

    >>> corrected_labels(torch.zeros(1, 1), torch.zeros(1, 2), torch.tensor([1]))
    tensor([[0.2500, 0.7500]])
    """
    kept = gate_logits.sigmoid()
    return kept * one_hot(labels, teacher_logits.shape[1]) + (1 - kept) * teacher_logits.softmax(1)


def gate_loss(gate: nn.Module, features: Tensor, teacher_logits: Tensor, labels: Tensor) -> Tensor:
    """Return the gate's binary cross-entropy at telling true labels from false ones.

    Every second label is first changed to the wrong class that the teacher finds most likely.
    """
    wrong = teacher_logits.detach().scatter(1, labels[:, None], -torch.inf).argmax(1)
    unchanged = torch.arange(len(labels), device=labels.device) % 2 == 1
    verdicts = gate(features, torch.where(unchanged, labels, wrong)).flatten()
    return F.binary_cross_entropy_with_logits(verdicts, unchanged.to(verdicts.dtype))


@torch.no_grad()
def log_softmax_slope(
    model: nn.Module, state: dict[str, Tensor], direction: dict[str, Tensor], x: Tensor
) -> Tensor:
    """Return J, the derivative of log softmax(model(x)) along `direction`, at `state`.

    A step with learning rate η on the cross-entropy against q moves the weights by η·mean Σ_j q_j
    ∇log p_j. Let `direction` be the gradient of the clean loss after that step. Then η·mean⟨J, q⟩
    has the same gradient in q as the clean loss, so the teacher can minimise it instead.
    """
    with forward_ad.dual_level(), warnings.catch_warnings():
        # The first dual tensor makes torch load some of its own code, which warns that it uses
        # torch.jit.script.
        warnings.filterwarnings("ignore", "`torch.jit.script`")
        moving = {name: forward_ad.make_dual(state[name], v) for name, v in direction.items()}
        logits = functional_call(model, state | moving, (x,))
        return forward_ad.unpack_dual(logits.log_softmax(1)).tangent


class EMLCOptions(Options):
    """The defaults are those published for CIFAR, where the clean set is small."""

    lookahead: int = Field(5, ge=1, description="The student's steps for each of the teacher's.")
    teacher_lr: float = Field(1.0, gt=0, description="The teacher learns at this times `lr`.")
    gate_loss: bool = Field(False, description="Train the gate on falsified clean labels too.")
    train_on_clean: bool = Field(False, description="The student learns from half a clean batch.")


@dataclass(frozen=True)
class StudentStep:
    """A step that the student took from the weights in `state`."""

    state: dict[str, Tensor]
    noisy: Batch
    clean: Batch
    lr: float


class EMLC(CleanSetObjective):
    """A teacher corrects the labels, and learns from what its labels did to the student."""

    options_type = EMLCOptions

    def __init__(self, task: TrainingTask, options: Any) -> None:
        super().__init__(task, options)
        self.gate = Gate(self.teacher.head.get_parameter("weight").shape[1], len(task.data.classes))

    @classmethod
    def default_settings(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        if not leaves_head_alone(defaults["backbone"]):
            return {}
        return {"objective_options": {"teacher_lr": LINEAR_TEACHER_RATE / defaults["lr"]}}

    def stages(self) -> list[Stage]:
        return [CorrectedStage("train", self, self.model, self.task.schedule)]

    def correct(self, noisy: Batch) -> Tensor:
        """Return the teacher's corrected soft labels for a noisy batch."""
        features = self.teacher.features(noisy.x)
        return corrected_labels(self.gate(features, noisy.y), self.teacher.head(features), noisy.y)

    def meta_losses(self, steps: list[StudentStep]) -> Iterator[Tensor]:
        """Yield the teacher's loss for each of the student's steps, the latest first.

        It is η·mean⟨J, q⟩, as `log_softmax_slope` explains, times 1−η for every later step.
        """
        clean = steps[-1].clean
        unseen = slice(len(clean.x) // 2 if self.options.train_on_clean else 0, None)
        names, weights = zip(*self.model.named_parameters(), strict=True)
        with preserved(self.model):
            loss = F.cross_entropy(self.model(clean.x[unseen]), clean.y[unseen])
            gradient = distributed.average(_gradient(loss, weights))
        direction = dict(zip(names, unflatten(gradient, weights), strict=True))
        discount = 1.0
        for step in reversed(steps):
            slope = log_softmax_slope(self.model, step.state, direction, step.noisy.x)
            yield discount * step.lr * (slope * self.correct(step.noisy)).sum(1).mean()
            discount *= max(1 - step.lr, 0)

    def clean_loss(self, clean: Batch) -> Tensor:
        features = self.teacher.features(clean.x)
        logits = self.teacher.head(features)
        loss = F.cross_entropy(logits, clean.y)
        if self.options.gate_loss:
            return loss + gate_loss(self.gate, features, logits, clean.y)
        return loss

    def teach(self, steps: list[StudentStep]) -> None:
        """Update the teacher and the gate by one step of plain gradient descent."""
        weights = [*self.teacher.parameters(), *self.gate.parameters()]
        with preserved(self.teacher, training=True):
            total = _gradient(self.clean_loss(steps[-1].clean), weights)
            for loss in self.meta_losses(steps):  # one graph at a time
                total += _gradient(loss, weights)
        total = distributed.average(total)
        # If the student has diverged, skip the update. The training loop reports the divergence.
        total = total.where(total.isfinite().all(), 0)
        with torch.no_grad():
            for weight, gradient in zip(weights, unflatten(total, weights), strict=True):
                weight.sub_(gradient, alpha=self.options.teacher_lr * steps[-1].lr)


class CorrectedStage(ObjectiveStage[EMLC]):
    """Trains the student on corrected labels, and the teacher after every `lookahead` steps."""

    @property
    def can_pause(self) -> bool:
        return not self.pending

    def batches(self, epoch: int, generator: torch.Generator) -> Iterator[Batch]:
        self.pending: list[StudentStep] = []
        loader, cleans = self.loader, self.objective.clean_batches(self.steps_per_epoch, generator)
        order = loader.epoch_indices(generator)
        steps = ((loader.view(i, generator), loader.labels(i), *next(cleans.steps)) for i in order)
        return Feed(self._corrected, steps, loader.device)

    def _corrected(self, x: Tensor, y: Tensor, clean_x: Tensor, clean_y: Tensor) -> Batch:
        noisy, clean = Batch(x, y), Batch(clean_x, clean_y)
        with torch.no_grad(), preserved(self.objective.teacher, training=True):
            corrected = self.objective.correct(noisy)
        state = {name: value.clone() for name, value in self.model.state_dict().items()}
        return Batch(x, corrected, {"state": state, "noisy": noisy, "clean": clean})

    def forward(self, batch: Batch) -> Tensor:
        if not self.objective.options.train_on_clean:
            return super().forward(batch)
        clean = batch.extra["clean"]
        half = max(len(clean.x) // 2, 1)
        logits = self.model(torch.cat([batch.x, clean.x[:half]]))
        on_clean = self.criterion(logits[-half:], clean.y[:half])
        return self.criterion(logits[:-half], batch.y) + on_clean

    def after_step(self, batch: Batch, position: Position) -> None:
        self.pending.append(StudentStep(**batch.extra, lr=position.lr))
        if len(self.pending) == self.objective.options.lookahead:
            self._teach()

    def after_epoch(self, epoch: int, validation: Evaluation) -> None:
        # No steps are left pending after an epoch, so that a checkpoint need not hold them.
        if self.pending:
            self._teach()
        self.objective.best.offer(self.model, validation)

    def end(self) -> None:
        self.objective.best.restore(self.model)

    def _teach(self) -> None:
        self.objective.teach(self.pending)
        self.pending = []


def _gradient(loss: Tensor, weights: Sequence[Tensor]) -> Tensor:
    return flatten(torch.autograd.grad(loss, weights, materialize_grads=True), loss)
