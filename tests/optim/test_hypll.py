"""HypLL's layers, whose parameters are wrappers, under SAM and the measuring tools."""

import pytest
import torch
import torch.nn.functional as F
from hypll import nn as hnn
from hypll.manifolds.poincare_ball import Curvature, PoincareBall
from hypll.optim import RiemannianSGD
from hypll.tensors import TangentTensor
from torch.testing import assert_close

import hnnlib


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.ball = PoincareBall(Curvature(1.0))
        self.layer, self.points = hnn.HLinear(2, 3, self.ball), hnn.HEmbedding(3, 2, self.ball)
        self.tensors = [self.layer.z.tensor, self.layer.bias, self.points.weight.tensor]
        for tensor in self.tensors:
            tensor.data.uniform_(-0.3, 0.3)
        self.x, self.y = 0.3 * torch.randn(9, 2), torch.arange(9) % 3

    def loss(self):
        x = self.ball.expmap(TangentTensor(self.x, man_dim=1, manifold=self.ball))
        logits = self.ball.logmap(None, self.layer(x)).tensor
        return F.cross_entropy(logits, self.y) + self.ball.dist(x, self.points(self.y)).mean()

    def gradient(self, **options):
        parts = torch.autograd.grad(self.loss(), self.tensors, **options)
        return torch.cat([part.flatten() for part in parts])


def take_sam_step(model, rho, closure):
    hnnlib.SAM(RiemannianSGD(model.parameters(), lr=0.0), model, rho).step(closure)


def test_sam_leaves_the_gradient_at_the_perturbed_weights():
    model, twin, seen = Classifier(), Classifier(), []

    def closure():
        model.loss().backward()
        seen.append(torch.cat([tensor.grad.flatten() for tensor in model.tensors]))

    take_sam_step(model, 0.05, closure)
    first = twin.gradient()
    for tensor, step in zip(
        twin.tensors, (0.05 * first / first.norm()).split([6, 3, 6]), strict=True
    ):
        tensor.data += step.view_as(tensor)
    assert_close(seen, [first, twin.gradient()])


def test_sam_keeps_perturbed_points_inside_the_ball():
    model, radii = Classifier(), []

    def closure():
        radii.append(model.points.weight.tensor.norm(dim=1).max() * model.ball.c().sqrt())
        model.loss().backward()

    take_sam_step(model, 100.0, closure)
    assert radii[0] < 0.5 and 0.99 < radii[1] < 1


def test_the_measuring_tools_agree_with_a_dense_hessian():
    model = Classifier()
    gradient = model.gradient(create_graph=True)
    rows = (
        torch.autograd.grad(entry, model.tensors, retain_graph=True, materialize_grads=True)
        for entry in gradient
    )
    hessian = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    found = hnnlib.top_eigenvalues(model.loss, model.parameters(), 2, model=model)
    assert_close(found, torch.linalg.eigvalsh(hessian).flip(0)[:2], rtol=1e-3, atol=0)
    rise = hnnlib.sharpness_curve(model.loss, model.parameters(), [1e-3], model=model)
    assert float(rise) == pytest.approx(1e-3 * float(gradient.detach().norm()), rel=0.02)
