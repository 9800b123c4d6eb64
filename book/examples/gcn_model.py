"""Link prediction by a hyperbolic graph convolutional network (Chami et al., 2019), on geoopt."""

import geoopt
import torch
from torch import Tensor, nn


class GraphConvolution(nn.Module):
    """A linear map, a bias that is added in the ball, and the mean over each node's neighbours."""

    def __init__(self, in_features: int, out_features: int, c: float) -> None:
        super().__init__()
        self.linear, self.ball = nn.Linear(in_features, out_features), geoopt.PoincareBall(c)

    def forward(self, u: Tensor, edges: Tensor) -> Tensor:
        ball, (source, target) = self.ball, edges
        x = ball.expmap0(u @ self.linear.weight.T)
        u = ball.logmap0(ball.mobius_add(x, ball.expmap0(self.linear.bias)))
        total = u.index_add(0, target, u.index_select(0, source))
        return total / (1 + target.bincount(minlength=len(u)))[:, None]


class LinkPredictor(nn.Module):
    """Takes pairs of nodes, (B, 2), and returns the logit that each pair is linked."""

    def __init__(self, features: Tensor, links: Tensor, dim: int, c: float = 1.0) -> None:
        super().__init__()
        self.features = nn.Buffer(features, persistent=False)
        self.edges = nn.Buffer(torch.cat([links, links.flip(1)]).T.contiguous(), persistent=False)
        self.first = GraphConvolution(features.shape[1], 16, c)
        self.second = GraphConvolution(16, dim, c)
        self.double()  # in float32, geoopt's ball ends too near the origin for a large c

    def forward(self, pairs: Tensor) -> Tensor:
        hidden = self.first(self.features, self.edges).relu()
        points = self.second.ball.expmap0(self.second(hidden, self.edges))
        return 2 - self.second.ball.dist2(*(points.index_select(0, ends) for ends in pairs.T))


def link_batch(links: Tensor, nodes: int, size: int = 1024) -> tuple[Tensor, Tensor]:
    """Draw `size` links and as many random pairs, with their labels."""
    pairs = torch.cat([links[torch.randint(len(links), (size,))], torch.randint(nodes, (size, 2))])
    return pairs, (torch.arange(2 * size) < size).double()
