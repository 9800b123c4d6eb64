"""An embedding of a graph's nodes that is stored on geoopt's hyperboloid."""

import geoopt
import torch
from torch import Tensor, nn


class LorentzEmbedding(nn.Module):
    """Takes pairs of nodes, (B, 2), and returns the logit that each pair is linked."""

    def __init__(self, nodes: int, dim: int, c: float = 1.0) -> None:
        super().__init__()
        self.space = geoopt.Lorentz(k=1 / c).double()
        tangents = torch.cat([torch.zeros(nodes, 1), 0.1 * torch.randn(nodes, dim)], 1).double()
        self.points = geoopt.ManifoldParameter(self.space.expmap0(tangents), manifold=self.space)

    def forward(self, pairs: Tensor) -> Tensor:
        return 2 - self.space.dist(self.points[pairs[:, 0]], self.points[pairs[:, 1]]) ** 2
