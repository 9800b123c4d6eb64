"""Heads that classify an episode's queries by their distances from class prototypes.

Each takes features (..., ways, shots + queries, D), with the supports first, and returns the
logits (all queries, ways).
"""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor, nn

from hnnlib.nn import geometry
from hnnlib.nn.geometry import conformal_factor, squared_norm
from hnnlib.nn.layers import ToBall
from hnnlib.nn.numerics import narrowed, projected

#: MAML's initial prototype is this times a parameter, which slows its learning. It moves every
#: logit at once. At the other weights' learning rate it could be thrown to the boundary of the
#: ball, from where no gradient brings it back.
START_SCALE = 0.1


def midpoint(x: Tensor, c: Tensor, dim: int) -> Tensor:
    """Return the Einstein midpoint of points of the ball along `dim`. At c = 0 it is their mean.

    For n points with conformal factors λ, let Λ = Σλ and x̄ = Σλx/Λ. The midpoint is then Λx̄ / (Λ
    − n + √(n² + cΛ·Σλ‖x−x̄‖²)). The usual form, through Klein coordinates, loses its precision near
    the boundary.

    >>> midpoint(torch.tensor([[0.0], [0.8]]), torch.tensor(1.0), dim=0)
    tensor([0.5000])
    """
    count = x.shape[dim]
    if count == 1:  # exactly, so that a query equal to its support is at distance 0
        return x.squeeze(dim)
    weights = conformal_factor(x, c)
    total = weights.sum(dim, keepdim=True)
    mean = (weights * x).sum(dim, keepdim=True) / total
    spread = (weights * squared_norm(x - mean)).sum(dim, keepdim=True)
    return (mean * total / (total - count + (count**2 + c * total * spread).sqrt())).squeeze(dim)


def distance_gradient(x: Tensor, p: Tensor, c: Tensor) -> Tensor:
    """Return ∂d(x, p)/∂p, or 0 at x = p.

    It is written out so that MAML's inner steps need no autograd inside a forward pass.
    """
    gap = p - x
    square, factor = squared_norm(gap), conformal_factor(p, c)
    stretch = conformal_factor(x, c) * factor / 4
    chord = square * stretch
    apart = chord > torch.finfo(x.dtype).eps ** 2
    size = stretch * apart * (torch.where(apart, chord, 1.0) * (1 + c * chord)).rsqrt()
    return torch.addcmul(2 * size * gap, size * c * factor * square, p)


class PrototypeClassifier(nn.Module):
    """Gives the logits −d(query, prototype)/T. A prototype is the midpoint of a class's supports.

    Points have the axes (episodes, ways, samples, balls, D), and the distances in the balls are
    added. If `temperature` is None, T is learned, starting from 1. With `squared`, d is the squared
    Euclidean distance.
    """

    log_temperature: Tensor

    def __init__(self, temperature: float | None, *, squared: bool = False) -> None:
        super().__init__()
        self.squared = squared
        # The number of shots decides tensor shapes, so it stays on the CPU, where torch.compile
        # sees a plain number.
        self._shots = ctypes.c_int64(1)
        self._buffers["shots"] = None  # for `get_buffer`
        if temperature is None:
            self.log_temperature = nn.Parameter(torch.zeros(1))
        else:
            self.register_buffer("log_temperature", torch.tensor([math.log(temperature)]))

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            nn.init.zeros_(weight)

    @property
    def shots(self) -> Tensor:
        """The number of supports in each way. Set it with `fill_`. `state_dict` holds it."""
        return torch.frombuffer(self._shots, dtype=torch.int64)[0]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}shots"] = self.shots.clone()
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        self._shots.value = int(state.pop(f"{prefix}shots", self._shots.value))
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, points: Tensor, c: Tensor, queries: Tensor | None = None) -> Tensor:
        """Return the logits of the queries in `points`, which follow the supports.

        If `queries` of shape (1, 1, count, balls, D) are given, all of `points` are supports.
        """
        if queries is None:
            points, queries = self._split(points)
        distances = self.distances(queries, self.prototypes(points, c), c)
        return distances.flatten(0, 2) / -self.log_temperature.to(distances.dtype).exp()

    def _split(self, points: Tensor) -> tuple[Tensor, Tensor]:
        shots = self._shots.value
        if points.ndim < 4 or points.shape[-3] <= shots:
            raise ValueError(
                f"A few-shot model takes episodes: for each of the ways, {shots} labelled "
                f"sample(s) and then at least one query. These inputs have the leading axes "
                f"{tuple(points.shape[:-2])}, not (episodes, ways, shots + queries)."
            )
        points = points.reshape(-1, *points.shape[-4:])
        return points[:, :, :shots], points[:, :, shots:]

    def prototypes(self, supports: Tensor, c: Tensor) -> Tensor:
        return midpoint(supports, c, dim=2)

    def distances(self, points: Tensor, prototypes: Tensor, c: Tensor) -> Tensor:
        """Return the distance from each point to each prototype of its episode.

        Prototypes are (episodes, ways, balls, D), and the result is (episodes, ways, samples,
        ways).
        """
        x, p = points[:, :, :, None], prototypes[:, None, None]
        distances = squared_norm(x - p).squeeze(-1) if self.squared else geometry.distance(x, p, c)
        return distances.sum(-1)


class AdaptedClassifier(PrototypeClassifier):
    """MAML's classifier, whose prototypes are fitted to the supports by a few gradient steps.

    All the prototypes begin at one learned point, so the order of the ways does not matter. A step
    is p ← exp_p(−α·(2/λ_p)²·∂L/∂p), which is plain gradient descent at c = 0. L is `ways` times the
    supports' mean cross-entropy, so that α is a length whatever the episode's shape. α is learned
    too.

    L is computed at the temperature T = 1. The steps oscillate once α/T nears 1, which would happen
    as a learned T fell.
    """

    def __init__(self, dim: int, temperature: float | None, steps: int, lr: float) -> None:
        super().__init__(temperature)
        self.steps, self.lr = steps, lr
        self.start = nn.Parameter(torch.zeros(dim))
        self.log_lr_factor = nn.Parameter(torch.zeros(1))

    def prototypes(self, supports: Tensor, c: Tensor) -> Tensor:
        episodes, ways, shots, balls, _ = supports.shape
        start = geometry.expmap0(START_SCALE * self.start.to(supports.dtype).view(balls, -1), c)
        prototypes = start.expand(episodes, ways, balls, -1)
        truth = torch.eye(ways, dtype=supports.dtype, device=supports.device)[:, None]
        rate = self.lr * self.log_lr_factor.to(supports.dtype).exp()
        for _ in range(self.steps):
            errors = (truth - (-self.distances(supports, prototypes, c)).softmax(-1)) / shots
            slopes = distance_gradient(supports[:, :, :, None], prototypes[:, None, None], c)
            gradient = (errors[..., None, None] * slopes).sum((1, 2))
            step = -rate * (2 / conformal_factor(prototypes, c)) ** 2 * gradient
            prototypes = geometry.expmap(prototypes, step, c)
        return prototypes


class HyperbolicEpisodeHead(ToBall):
    """Maps features to the ball, as `ToBall` does, and classifies them by prototypes."""

    def __init__(
        self,
        in_features: int,
        classifier: PrototypeClassifier,
        *,
        dim: int | None = None,
        c: float = 1.0,
        clip: float | None = 1.0,
        balls: int = 1,
    ) -> None:
        super().__init__(in_features, dim=dim, c=c if balls == 1 else [c] * balls, clip=clip)
        if self.dim % balls:
            raise ValueError(f"balls={balls} must divide the head's {self.dim} dimensions.")
        self.classifier = classifier

    def points(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the classifier's arguments: the points, split by ball, and each ball's c."""
        points = self.by_ball(self.embed(features))
        return points, self.c.to(points.dtype).view(-1, 1)

    def forward(self, features: Tensor) -> Tensor:
        return narrowed(self.classifier(*self.points(features)), features, self._dtype)


class EuclideanEpisodeHead(nn.Module):
    """Projects features to `dim`, if it is given, and classifies them by Euclidean prototypes."""

    def __init__(
        self, in_features: int, classifier: PrototypeClassifier, *, dim: int | None = None
    ) -> None:
        super().__init__()
        self.projection = nn.Identity() if dim is None else nn.Linear(in_features, dim)
        self.classifier = classifier

    def points(self, features: Tensor) -> tuple[Tensor, Tensor]:
        points = projected(features, self.projection)
        return points.unsqueeze(-2), points.new_zeros(1, 1)

    def forward(self, features: Tensor) -> Tensor:
        logits = self.classifier(*self.points(features))
        return narrowed(logits, features, self.classifier.log_temperature.dtype)
