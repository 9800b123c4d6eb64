"""Steering by validation results. The state is in buffers, so that checkpoints hold it."""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn

from hnnlib._utils import distributed
from hnnlib.objectives.evaluation import Evaluation

#: A loss must fall by this share to count as better, as in torch's ReduceLROnPlateau.
PLATEAU_THRESHOLD = 1e-4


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
