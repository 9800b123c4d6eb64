import math

import pytest
import torch
from support.baselines import generator

from hnnlib.objectives.double_hot import (
    Targets,
    double_hot,
    generalized_kl,
    genkl_loss,
    uniform_like,
)
from hnnlib.objectives.genkl import GenKLOptions


def test_the_divergence_skips_small_entries_and_weighs_the_entropy():
    p, q = torch.tensor([[0.5, 0.25, 0.25]]), torch.tensor([[0.25, 0.625, 0.125]])
    expected = 1.05 * -1.5 + 0.5 * 2 - 0.25 * math.log2(0.625)  # 0.125 is below 0.6/3
    assert generalized_kl(p, q, alpha=1.05, beta=0.4).item() == pytest.approx(expected)


def test_with_14_classes_the_defaults_are_the_published_constants():
    options = GenKLOptions()
    entries = 1 / 14 + 0.05 * torch.randn(20, 14, generator=generator())
    assert (entries < 0).any()
    entries[entries < 0] = 0.005
    p = uniform_like(20, 14, options.sigma, generator())
    torch.testing.assert_close(p, entries / entries.sum(1, keepdim=True))

    q = torch.randn(50, 14, generator=generator(1)).softmax(1)
    terms = p * (1.05 * p.log2() - (q >= 1 / 14 - 0.03)[:, None] * q.log2()[:, None])
    torch.testing.assert_close(generalized_kl(p, q, options.alpha, options.beta), terms.sum(2))


def test_a_label_that_the_teachers_agree_with_gets_both_weights():
    q, weights = torch.tensor([[0.1, 0.9], [0.6, 0.4]]), torch.tensor([0.25, 0.75])
    expected = torch.tensor([[0, 1.65], [0.6, 0.75]])
    torch.testing.assert_close(double_hot(torch.tensor([1, 1]), q, weights), expected)


def test_the_loss_of_a_worked_example():
    softmax = torch.tensor([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8], [0.6, 0.3, 0.1]])
    first, second, clean = torch.tensor([[[0.2, 0.9, 0]], [[0, 0, 1.5]], [[0.75, 0.25, 0]]])
    conforming = -0.8 * math.log(0.2 * 0.5 + 0.9 * 0.3) - 0.2 * math.log(1.5 * 0.2)
    non_conforming = -math.log(0.1 * 0.1 * 0.8) / 3
    on_clean = -0.75 * math.log(0.6) - 0.25 * math.log(0.3)
    loss = genkl_loss(softmax.log() + 3, Targets(first, second, 0.8, clean), 32)
    assert loss.item() == pytest.approx((on_clean + 32 * conforming + non_conforming) / 32)


@pytest.mark.parametrize("conforming", [0, 2])
def test_an_empty_group_or_an_extreme_logit_leaves_two_derivatives_finite(conforming):
    logits = torch.tensor([[0.0, 500.0], [1.0, 0.0], [0.0, 1.0]], requires_grad=True)
    labels = torch.tensor([[1.0, 0.0]] * 2)[:conforming]
    loss = genkl_loss(logits, Targets(labels, labels, 0.5, torch.tensor([[1.0, 0.0]])), 32)
    (slope,) = torch.autograd.grad(loss, logits, create_graph=True)
    (bend,) = torch.autograd.grad(slope.square().sum(), logits)
    assert all(t.isfinite().all() for t in (loss, slope, bend))
