import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize

from hnnlib.optim.loss_rewrites import Calibrating, calibrated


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


@pytest.mark.parametrize("ignored", [-100, 7])
def test_padded_tokens_give_the_loss_of_the_same_tokens_unpadded(ignored):
    logits, y = sample(3.0)
    padded = torch.cat([logits, 50 + logits]).view(8, 500, 4).mT
    labels = torch.cat([y, torch.full_like(y, ignored)]).view(8, 500)
    with Calibrating():
        found = F.cross_entropy(padded, labels, ignore_index=ignored)
    assert float(found) == pytest.approx(float(F.cross_entropy(calibrated(logits, y), y)))


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: F.cross_entropy(z, F.one_hot(y).double()),
        lambda z, y: F.multi_margin_loss(z, y),
        lambda z, y: z[y == 0].var(),
    ],
)
def test_only_a_cross_entropy_of_class_labels_is_calibrated(loss):
    with Calibrating():
        found = loss(*sample(3.0))
    assert found == loss(*sample(3.0))


@pytest.mark.parametrize("mask", [-torch.inf, -1e9, -1e4])
def test_a_masked_class_changes_neither_the_loss_nor_its_gradient(mask):
    logits, y = sample(3.0)
    found, expected = (
        F.cross_entropy(calibrated(z, y), y)
        for z in (F.pad(logits.requires_grad_(), (0, 1), value=mask), logits)
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits) for each in (found, expected)))


def test_a_loss_whose_positive_always_comes_first_is_left_as_it_is():
    logits, y = sample(3.0)
    torch.testing.assert_close(calibrated(logits, 0 * y), logits.log_softmax(1))
