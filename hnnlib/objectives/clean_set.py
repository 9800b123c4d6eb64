"""What EMLC and GenKL, the baselines for noisy labels, share.

Both have a teacher that learns from the *clean set*, a small set of samples with trusted labels,
and both choose their best epoch by validation results. That state is kept in buffers, so that
checkpoints hold it.
"""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from hnnlib._utils import distributed
from hnnlib.backbones.classifier import Classifier
from hnnlib.datasets.batches import Batch
from hnnlib.datasets.feeding import Feed
from hnnlib.objectives.base import Evaluation, Objective, Stage
from hnnlib.objectives.schedule import Schedule
from hnnlib.objectives.task import TrainingTask, make_classifier

#: A loss must fall by this share to count as better, as in torch's ReduceLROnPlateau.
PLATEAU_THRESHOLD = 1e-4


class CleanSetObjective(Objective):
    """A student, `model`, that learns from noisy labels, and a teacher that has the clean set.

    The teacher is always Euclidean, and never uses SAM. So runs that differ in `geometry` or
    `method` differ only in the student.
    """

    replayable = False

    def __init__(self, task: TrainingTask, options: Any) -> None:
        super().__init__(task, options)
        self.clean = task.data.extra.get("clean", task.data.validation)
        self.best = BestWeights(self.model)
        self.teacher_architecture = replace(task.architecture, geometry="euclidean", dim=None)
        self.teacher = make_classifier(self.teacher_architecture, task.pretrained)
        self.teacher.standardize.load_state_dict(self.model.standardize.state_dict())

    def clean_batches(self, steps: int, generator: torch.Generator) -> Feed[Batch]:
        """Return `steps` batches of the clean set, which is shuffled as often as that takes."""
        loader = self.task.loader(self.clean)
        # All the shuffles are drawn now, while the generators of all ranks are sure to agree.
        passes = range(math.ceil(steps / len(loader)))
        order = [indices for _ in passes for indices in loader.epoch_indices(generator)][:steps]
        views = ((loader.view(i, generator), loader.labels(i)) for i in order)
        return Feed(Batch, views, loader.device)

    def labels(self) -> tuple[str, ...]:
        if "clean" in self.task.data.extra:
            return ()
        return ("The validation split is also the clean set, so its metrics are optimistic.",)


Owner = TypeVar("Owner", bound=CleanSetObjective)


class ObjectiveStage(Stage, Generic[Owner]):
    """A stage that can reach its objective."""

    objective: Owner
    on_clean_set = False

    def __init__(self, name: str, objective: Owner, model: Classifier, schedule: Schedule) -> None:
        super().__init__(name, model, objective.task, schedule)
        # The objective must not become a submodule. The loop would then freeze the teacher, and SAM
        # and DDP would copy it.
        object.__setattr__(self, "objective", objective)
        if self.on_clean_set:
            self.loader = self.task.loader(objective.clean)


class BestWeights(nn.Module):
    """A copy of a model at its most accurate epoch, the latest if several tie."""

    accuracy: Tensor

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.copy = deepcopy(model).requires_grad_(False)
        self.register_buffer("accuracy", torch.tensor(-math.inf))

    def reset(self) -> None:
        self.accuracy.fill_(-math.inf)

    def offer(self, model: nn.Module, validation: Evaluation) -> None:
        """Copy the model if its validation accuracy is at least the best so far."""
        accuracy = _agreed(validation.metrics["accuracy"], self.accuracy)
        if accuracy >= self.accuracy:
            self.accuracy.copy_(accuracy)
            self.copy.load_state_dict(model.state_dict())

    def restore(self, model: nn.Module) -> None:
        model.load_state_dict(self.copy.state_dict())


class Plateau(nn.Module):
    """A factor for the learning rate, which falls tenfold when the validation loss stalls.

    The loss has stalled once it has not improved for more than `patience` epochs.
    """

    factor: Tensor
    loss: Tensor
    stalled: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("factor", "loss", "stalled"):
            self.register_buffer(name, torch.empty(()))
        self.register_load_state_dict_post_hook(Plateau._read_factor)
        self.reset()

    def _read_factor(self, *_: object) -> None:
        # Keep a copy on the CPU, so that no step has to wait for the device.
        self.host_factor = float(self.factor)

    def reset(self) -> None:
        self.host_factor = 1.0
        self.factor.fill_(1)
        self.loss.fill_(math.inf)
        self.stalled.zero_()

    def observe(self, validation: Evaluation, patience: int) -> None:
        loss = _agreed(validation.metrics["nll"], self.loss)
        if loss < self.loss * (1 - PLATEAU_THRESHOLD):
            self.loss.copy_(loss)
            self.stalled.zero_()
        elif self.stalled.add_(1) > patience:
            self.factor.mul_(0.1)
            self._read_factor()
            self.stalled.zero_()


def _agreed(value: float, like: Tensor) -> Tensor:
    """Return the mean of a value over the ranks, so that they all take the same decision.

    Their own values may differ, because their BatchNorm statistics do.
    """
    return distributed.average(like.new_tensor(value))
