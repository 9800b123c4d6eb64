"""What the baselines for noisy labels share: a small set of trusted samples."""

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
    """A model that learns from noisy labels, and a teacher that learns from the clean set.

    The teacher is Euclidean and takes plain steps, so that runs which differ in `geometry` or
    `method` differ in the student alone.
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
        """`steps` batches, from as many shuffles of the clean set as that takes."""
        loader = self.task.loader(self.clean)
        # Shuffled at once, while the ranks' generators are still sure to agree.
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
        # Not as a submodule, or the loop would freeze the teacher, and SAM and DDP would copy it.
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
        accuracy = _agreed(validation.metrics["accuracy"], self.accuracy)
        if accuracy >= self.accuracy:
            self.accuracy.copy_(accuracy)
            self.copy.load_state_dict(model.state_dict())

    def restore(self, model: nn.Module) -> None:
        model.load_state_dict(self.copy.state_dict())


class Plateau(nn.Module):
    """A factor that falls tenfold once the loss has stalled for more than `patience` epochs."""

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
        self.host_factor = float(self.factor)  # so that no step need wait for the device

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
    """The ranks' BatchNorm statistics may differ, but they must all decide alike."""
    return distributed.average(like.new_tensor(value))
