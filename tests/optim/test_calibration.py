import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize

from hnnlib.optim.calibration import calibrated


def sample(scale):
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(2000) % 4
    logits = torch.randn(2000, 4, generator=generator) + torch.eye(4)[y] + torch.arange(4)
    return scale * logits.double(), y


@pytest.mark.parametrize("scale", [0.1, 1.0, 30.0])
def test_the_loss_is_the_least_over_a_temperature_and_biases(scale):
    logits, y = sample(scale)

    def loss(p):
        return float(F.cross_entropy(p[0] / scale * logits + torch.from_numpy(p[1:]), y))

    least = minimize(loss, np.zeros(5)).fun
    assert float(F.cross_entropy(calibrated(logits, y), y)) == pytest.approx(least, abs=0.01)
    from_log_probabilities = F.nll_loss(calibrated(logits.log_softmax(1), y), y)
    assert float(from_log_probabilities) == pytest.approx(least, abs=0.01)


def test_ignored_labels_and_absent_classes_leave_it_finite():
    logits, y = sample(1.0)
    y = y.masked_fill(y == 3, -100)
    assert F.cross_entropy(calibrated(logits, y), y) < F.cross_entropy(logits, y)


@pytest.mark.parametrize(
    ("output", "targets"),
    [
        (torch.ones(3, 2), torch.ones(3, 2)),
        (torch.ones(3, 1), torch.ones(3)),
        (torch.ones(3, 2, 4), torch.ones(3, 4).long()),
        ({"logits": torch.ones(3, 2)}, torch.ones(3).long()),
    ],
)
def test_other_kinds_of_output_and_target_pass_through(output, targets):
    assert calibrated(output, targets) is output
