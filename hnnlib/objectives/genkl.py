"""GenKL, which relabels noisy samples by a generalised KL divergence (Huang and Chong, 2023).

Several teachers learn from the clean set, and their predictions on the noisy samples are averaged.
A sample whose prediction is close to uniform is *non-conforming*: it seems to belong to no class,
and is trained towards the uniform distribution. Every other sample is *conforming*, and gets a
*double-hot* label, which has weight on both its given and its predicted class. A new student learns
from these and the clean set, and is then fine-tuned on the clean set alone.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from hnnlib._utils import distributed
from hnnlib._utils.model_state import preserved
from hnnlib.backbones.classifier import Classifier
from hnnlib.backbones.registry import leaves_head_alone
from hnnlib.datasets.batches import Batch, in_order, joined, seeded_generator
from hnnlib.datasets.data import send
from hnnlib.datasets.feeding import Feed
from hnnlib.objectives.base import Evaluation, Options, Stage
from hnnlib.objectives.clean_set import BestWeights, CleanSetObjective, ObjectiveStage, Plateau
from hnnlib.objectives.mixing import draw_partners, draw_share, mixed_labels, mixup, one_hot
from hnnlib.objectives.task import TrainingTask, make_classifier

#: What stands in for a negative entry of a uniform-like vector, in units of 1/K.
_FLOOR = 0.07

#: Epochs without a better validation loss before the learning rate falls.
TEACHER_PATIENCE, STUDENT_PATIENCE = 4, 3


def uniform_like(count: int, classes: int, sigma: float, generator: torch.Generator) -> Tensor:
    """Draw `count` distributions whose entries scatter about 1/K with deviation sigma/K."""
    entries = 1 + sigma * torch.randn(count, classes, generator=generator)
    entries = torch.where(entries > 0, entries, _FLOOR)
    return entries / entries.sum(1, keepdim=True)


def generalized_kl(p: Tensor, q: Tensor, alpha: float, beta: float) -> Tensor:
    """Return the divergence for each row of q, along axis 0, and each row of p, along axis 1.

    D(p‖q) = α·Σ p_j log₂p_j − Σ p_j log₂q_j. The second sum takes only the j with q_j ≥ (1−β)/K.

    >>> generalized_kl(torch.tensor([[0.5, 0.5]]), torch.tensor([[0.5, 0.5], [1, 0]]), 1.0, 0.5)
    tensor([[ 0.],
            [-1.]])
    """
    dominant = q >= (1 - beta) / q.shape[1]
    return alpha * (p * p.log2()).sum(1) - torch.where(dominant, q, 1.0).log2() @ p.T


class Targets(NamedTuple):
    """The targets of a batch, whose rows are conforming, then non-conforming, then clean."""

    #: The double-hot labels of the two samples in each conforming mixture, and the first's share.
    first: Tensor
    second: Tensor
    share: float
    #: The soft labels of the clean mixtures.
    clean: Tensor


def double_hot(labels: Tensor, predictions: Tensor, label_weights: Tensor) -> Tensor:
    """Return u = v_y·onehot(y) + (max q)·onehot(argmax q), for label weights v and predictions q.

    >>> double_hot(torch.tensor([0]), torch.tensor([[0.1, 0.2, 0.7]]), torch.full((3,), 0.25))
    tensor([[0.2500, 0.0000, 0.7000]])
    """
    confidence, predicted = predictions.max(1, keepdim=True)
    given = label_weights * one_hot(labels, len(label_weights))
    return given.scatter_add(1, predicted, confidence)


def genkl_loss(logits: Tensor, targets: Targets, conforming_weight: float) -> Tensor:
    """Return L_conforming + (L_clean + L_non-conforming)/ω, where ω is `conforming_weight`.

    Each term is a mean over its own rows, and 0 if it has none.
    """
    start, stop = len(targets.first), len(logits) - len(targets.clean)
    conforming, others, clean = logits.log_softmax(1).tensor_split([start, stop])

    def overlap(labels: Tensor) -> Tensor:  # ln⟨u, softmax⟩
        return (conforming + labels.log()).logsumexp(1)

    on_conforming = _mean(mixup(overlap(targets.first), overlap(targets.second), targets.share))
    on_rest = _mean((clean * targets.clean).sum(1)) + _mean(others.mean(1))
    return -(on_conforming + on_rest / conforming_weight)


def _mean(values: Tensor) -> Tensor:
    return values.sum() / max(len(values), 1)


class GenKLOptions(Options):
    teachers: int = Field(5, ge=1, description="Models that learn from the clean set alone.")
    teacher_epochs: float = Field(1.5, gt=0, description="A teacher trains this times `epochs`.")
    teacher_lr: float | None = Field(
        None, gt=0, description="None is `lr`, or ten times `lr` if `pretrained`."
    )
    rounds: int = Field(1, ge=1, description="Rounds of relabelling and training.")
    students: int = Field(3, ge=1, description="Students that relabel for the next round.")
    vectors: int = Field(20, ge=1, description="Uniform-like vectors to compare predictions with.")
    alpha: float = Field(1.05, gt=0, description="The weight of their entropy in the divergence.")
    beta: float = Field(0.42, ge=0, lt=1, description="It skips entries below (1 − beta)/K.")
    sigma: float = Field(0.7, ge=0, description="The vectors' entries have deviation sigma/K.")
    label_weight: float = Field(1 / 14, gt=0, description="The given label's mean weight.")
    conforming_weight: float = Field(32.0, gt=0, description="The conforming loss's weight.")
    mixup: float = Field(0.5, gt=0, description="λ is drawn from Beta(mixup, mixup).")
    finetune_epochs: float = Field(1.25, gt=0, description="Fine-tuning lasts this times `epochs`.")
    finetune_lr: float = Field(5e-7, gt=0, description="Adam's learning rate in fine-tuning.")


class GenKL(CleanSetObjective):
    """Teachers vote on each noisy sample. A fresh student learns from their vote and its label."""

    options_type = GenKLOptions
    #: `predictions` is the mean softmax of the last group of models that finished training. `votes`
    #: is the sum so far for the current group.
    predictions: Tensor
    votes: Tensor

    def __init__(self, task: TrainingTask, options: Any) -> None:
        super().__init__(task, options)
        self.best_teacher, self.plateau = BestWeights(self.teacher), Plateau()
        for name in ("predictions", "votes"):
            self.register_buffer(name, torch.zeros(len(task.data.train), len(task.data.classes)))

    @classmethod
    def default_settings(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        if not leaves_head_alone(defaults["backbone"]):
            return {}
        # Linear teachers of a small clean set are wrong more often than most noisy labels are.
        options = {"label_weight": 4.0, "conforming_weight": 8.0}
        # A hyperbolic student's learning rate is far too low for the teachers.
        if defaults["optimizer"] != "adam":
            options["teacher_lr"] = 1.0
        return {"objective_options": options}

    def stages(self) -> list[Stage]:
        options, schedule = self.options, self.task.schedule
        lr = options.teacher_lr or schedule.lr * (10 if self.task.pretrained else 1)
        teaching = schedule.scaled(options.teacher_epochs, lr=lr)
        tuning = schedule.scaled(
            options.finetune_epochs, lr=options.finetune_lr, optimizer="adam", decay="constant"
        )
        groups: list[list[FreshStage]] = [
            [
                TeacherStage(f"teacher {i + 1}", self, self.teacher, teaching)
                for i in range(options.teachers)
            ]
        ]
        for done in range(1, options.rounds):
            names = (f"round {done}, student {i + 1}" for i in range(options.students))
            groups.append([StudentStage(name, self, self.model, schedule) for name in names])
        for group in groups:
            for place, stage in enumerate(group, 1):
                stage.vote = place, len(group)
        return [
            *(stage for group in groups for stage in group),
            StudentStage("train", self, self.model, schedule),
            FinetuneStage("finetune", self, self.model, tuning),
        ]

    @torch.no_grad()
    def add_vote(self, model: Classifier, place: int, voters: int) -> None:
        """Add a model's softmax on the noisy samples. After the last voter, store the mean."""
        train, ranks = self.task.data.train, distributed.world_size()
        mine, vote = (
            torch.arange(len(train))[distributed.rank() :: ranks],
            torch.zeros_like(self.votes),
        )
        with preserved(model, training=False):
            batches = in_order(train.take(mine), self.task.device)
            vote[mine] = joined((model(x).softmax(1) for x, _ in batches), len(mine))
        self.votes += distributed.average(vote) * ranks
        if place == voters:
            self.predictions.copy_(self.votes / voters)
            self.votes.zero_()

    def conforming(self) -> Tensor:
        """Return which noisy samples have a negative divergence from every uniform-like vector."""
        options, q = self.options, self.predictions
        generator = seeded_generator(self.task.seed, "uniform-like")
        p = uniform_like(options.vectors, q.shape[1], options.sigma, generator).to(q)
        return (generalized_kl(p, q, options.alpha, options.beta) < 0).all(1)


class FreshStage(ObjectiveStage[GenKL]):
    """Trains a model from new weights, lowers its learning rate on plateaus, and keeps its best."""

    #: The model's place among those that vote on the noisy samples, and their number.
    vote: tuple[int, int] | None = None

    @property
    def is_teacher(self) -> bool:
        return self.model is self.objective.teacher

    @property
    def best(self) -> BestWeights:
        return self.objective.best_teacher if self.is_teacher else self.objective.best

    def begin(self) -> None:
        flat, own = self.objective.teacher_architecture, self.task.architecture
        fresh = make_classifier(flat if self.is_teacher else own, self.task.pretrained)
        fresh.standardize = self.model.standardize
        self.model.load_state_dict(fresh.state_dict())
        self.best.reset()
        self.objective.plateau.reset()

    def learning_rate(self, step: int) -> float:
        return super().learning_rate(step) * self.objective.plateau.host_factor

    def after_epoch(self, epoch: int, validation: Evaluation) -> None:
        self.best.offer(self.model, validation)
        patience = TEACHER_PATIENCE if self.is_teacher else STUDENT_PATIENCE
        self.objective.plateau.observe(validation, patience)

    def end(self) -> None:
        self.best.restore(self.model)
        if self.vote is not None:
            self.objective.add_vote(self.model, *self.vote)


class TeacherStage(FreshStage):
    uses_method, on_clean_set = False, True


class StudentStage(FreshStage):
    """Trains a student on the relabelled noisy samples and the clean set, both with mixup."""

    def batches(self, epoch: int, generator: torch.Generator) -> Iterator[Batch]:
        objective, loader, classes = self.objective, self.loader, len(self.task.data.classes)
        rarity = 1 / objective.clean.class_counts(classes).clamp(min=1).to(objective.predictions)
        label_weights = objective.options.label_weight * rarity / rarity.mean()
        # This goes to the CPU once an epoch, because it decides the sizes of the random draws.
        conforming = objective.conforming().cpu()
        cleans = objective.clean_batches(self.steps_per_epoch, generator).steps

        def draw(indices: Tensor) -> tuple:
            (clean_x, clean_y), x = next(cleans), loader.view(indices, generator)
            kept = conforming[indices]
            predictions = objective.predictions[send(indices[kept], loader.device)]
            labels = double_hot(loader.labels(indices[kept]), predictions, label_weights)
            share, partners = self._draw_mixture(labels, generator)
            clean_share, clean_partners = self._draw_mixture(clean_y, generator)
            clean_labels = mixed_labels(clean_y, clean_y[clean_partners], clean_share, classes)
            targets = Targets(labels, labels[partners], share, clean_labels)
            kept_first = send((~kept).argsort(stable=True), loader.device)
            return x, kept_first, partners, targets, clean_x, clean_partners, clean_share

        def mix(x: Tensor, rows: Tensor, partners: Tensor, y: Targets, *clean: Any) -> Batch:
            kept, others = x[rows].tensor_split([len(partners)])
            return Batch(torch.cat([_mixed(kept, partners, y.share), others, _mixed(*clean)]), y)

        return Feed(mix, map(draw, loader.epoch_indices(generator)), loader.device)

    def criterion(self, logits: Tensor, targets: Targets) -> Tensor:
        return genkl_loss(logits, targets, self.objective.options.conforming_weight)

    def _draw_mixture(self, rows: Tensor, generator: torch.Generator) -> tuple[float, Tensor]:
        share = draw_share(self.objective.options.mixup, generator)
        return max(share, 1 - share), draw_partners(rows, generator)


def _mixed(x: Tensor, partners: Tensor, share: float) -> Tensor:
    return mixup(x, x[partners], share)


class FinetuneStage(ObjectiveStage[GenKL]):
    """Fine-tunes the best student on the clean set.

    The run's method does not apply, since the learning rate is too small for the weights to follow
    a curvature that moves.
    """

    uses_method, on_clean_set = False, True

    def after_epoch(self, epoch: int, validation: Evaluation) -> None:
        self.objective.best.offer(self.model, validation)

    def end(self) -> None:
        self.objective.best.restore(self.model)
