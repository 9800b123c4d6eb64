"""A classifier from HypLL's layers, with one curvature for each."""

from hypll import nn as hnn
from hypll.manifolds.poincare_ball import Curvature, PoincareBall
from hypll.tensors import TangentTensor
from torch import Tensor, nn


class BallLayer(nn.Module):
    """Takes features into a ball of its own, through `HLinear`, and out again."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.ball = PoincareBall(Curvature(0.0))  # c = softplus(0), about 0.69
        self.linear = hnn.HLinear(in_features, out_features, self.ball)

    def forward(self, u: Tensor) -> Tensor:
        x = self.ball.expmap(TangentTensor(u, man_dim=1, manifold=self.ball))
        return self.ball.logmap(None, self.linear(x)).tensor


def make_model(in_features: int, num_classes: int) -> nn.Module:
    return nn.Sequential(BallLayer(in_features, 16), nn.ReLU(), BallLayer(16, num_classes))
