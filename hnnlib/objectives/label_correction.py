"""The pieces of EMLC: the gate, the corrected labels and their meta-gradient."""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.func import functional_call

from hnnlib.objectives.mixing import one_hot

GATE_WIDTH = 128


class Gate(nn.Module):
    """The logit of the chance that a sample's label is right."""

    def __init__(self, in_features: int, num_classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(num_classes, GATE_WIDTH)
        hidden = nn.Linear(in_features + GATE_WIDTH, GATE_WIDTH)
        self.mlp = nn.Sequential(hidden, nn.ReLU(), nn.Linear(GATE_WIDTH, 1))

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.mlp(torch.cat([features, self.embedding(labels)], 1))


def corrected_labels(gate_logits: Tensor, teacher_logits: Tensor, labels: Tensor) -> Tensor:
    """q = g·onehot(label) + (1−g)·softmax(teacher).

    >>> corrected_labels(torch.zeros(1, 1), torch.zeros(1, 2), torch.tensor([1]))
    tensor([[0.2500, 0.7500]])
    """
    kept = gate_logits.sigmoid()
    return kept * one_hot(labels, teacher_logits.shape[1]) + (1 - kept) * teacher_logits.softmax(1)


def gate_loss(gate: nn.Module, features: Tensor, teacher_logits: Tensor, labels: Tensor) -> Tensor:
    """Binary cross-entropy, once every second label is changed to the teacher's top wrong class."""
    wrong = teacher_logits.detach().scatter(1, labels[:, None], -torch.inf).argmax(1)
    unchanged = torch.arange(len(labels), device=labels.device) % 2 == 1
    verdicts = gate(features, torch.where(unchanged, labels, wrong)).flatten()
    return F.binary_cross_entropy_with_logits(verdicts, unchanged.to(verdicts.dtype))


@torch.no_grad()
def log_softmax_slope(
    model: nn.Module, state: dict[str, Tensor], direction: dict[str, Tensor], x: Tensor
) -> Tensor:
    """J, the derivative of log softmax(model(x)) along `direction`, at the weights in `state`.

    A step of rate η on the cross-entropy against q moves the weights by η·mean Σ_j q_j ∇log p_j.
    So with the clean loss's gradient after it as `direction`, η·mean⟨J, q⟩ has its slope in q.
    """
    with forward_ad.dual_level(), warnings.catch_warnings():
        # The first dual tensor makes torch load rules of its own, which it still scripts.
        warnings.filterwarnings("ignore", "`torch.jit.script`")
        moving = {name: forward_ad.make_dual(state[name], v) for name, v in direction.items()}
        logits = functional_call(model, state | moving, (x,))
        return forward_ad.unpack_dual(logits.log_softmax(1)).tangent
