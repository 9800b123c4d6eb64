"""The diagnostics of the test set's features: their hyperbolicity, and a picture of them."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hnnlib.datasets.batches import fixed_sample, in_order, joined
from hnnlib.datasets.data import Split
from hnnlib.experiments.diagnostics.diagnostic import Diagnostic, Work, split_subset
from hnnlib.measure.hyperbolicity import DRAW_SAMPLES, DRAWS, delta_hyperbolicity
from hnnlib.nn.geometry import MARGIN
from hnnlib.nn.layers import ToBall, find_ball

HYPERBOLICITY_SAMPLES = 5000
EMBEDDING_SAMPLES = 500

_PROJECTIONS = {
    "exact": "The points themselves, in the Poincaré disk scaled to radius 1.",
    "principal": "True radii in the Poincaré ball scaled to radius 1. Angles are those of the "
    "tangent vectors' top two principal components.",
    "product": "A product of balls. Radii give the distance from the origin, with each ball scaled "
    "to radius 1. Angles are those of the tangent vectors' top two principal components.",
    "euclidean": "Flat space, which has no boundary: the vectors, or their top two principal "
    "components, scaled to fit the disk.",
}


class FeatureHyperbolicity(Diagnostic):
    """Gromov's relative δ of the backbone's features. Its subclasses are controls for it."""

    def measure(self) -> dict[str, Any]:
        sample = fixed_sample(self.task.data.test, HYPERBOLICITY_SAMPLES)
        delta = delta_hyperbolicity(self.points(_features(self, sample)), seed=self.seed)
        return {**delta._asdict(), "subset": split_subset("test", sample)}

    def piece_of_work(self, epochs: int) -> Work:
        features = _features(self, fixed_sample(self.task.data.test, DRAW_SAMPLES))
        return partial(delta_hyperbolicity, self.points(features), draws=1), DRAWS

    def points(self, features: Tensor) -> Tensor:
        """Return the points whose δ is measured."""
        return features


class GaussianHyperbolicity(FeatureHyperbolicity):
    """δ of Gaussian points with the features' mean and covariance.

    This control is needed because, in many dimensions, a cloud with no hierarchy also has a small
    δ.
    """

    def points(self, features: Tensor) -> Tensor:
        return gaussian_twin(features)


class ShuffledHyperbolicity(FeatureHyperbolicity):
    """δ of the features after each column has been shuffled on its own."""

    def points(self, features: Tensor) -> Tensor:
        return features.cpu().gather(0, torch.rand(features.shape).argsort(0))


class RadialHyperbolicity(FeatureHyperbolicity):
    """δ of points that keep their distances from the mean, but lie in random directions."""

    def points(self, features: Tensor) -> Tensor:
        norms = (features - features.mean(0)).norm(dim=1, keepdim=True).cpu()
        return norms * F.normalize(torch.randn(features.shape))


def gaussian_twin(features: Tensor) -> Tensor:
    """Return as many Gaussian points as there are `features`, with their mean and covariance."""
    mean = features.mean(0)
    _, spreads, axes = torch.linalg.svd((features - mean).cpu().double(), full_matrices=False)
    noise = torch.randn(len(features), len(spreads), dtype=torch.float64)
    return mean + (noise * spreads @ axes / len(features) ** 0.5).to(features)


class Embedding(Diagnostic):
    """A sample of the test set as points of the unit disk, for plotting."""

    def measure(self) -> dict[str, Any]:
        sample = fixed_sample(self.task.data.test, EMBEDDING_SAMPLES)
        head, dim = self.objective.model.head, self.task.architecture.dim
        points, kind = disk_coordinates(head, _features(self, sample), dim)
        return {
            "points": points,
            "labels": sample.labels,
            "kind": kind,
            "description": _PROJECTIONS[kind],
            "subset": split_subset("test", sample),
        }


def unit_ball_tangents(ball: ToBall, features: Tensor) -> Tensor:
    """Return the tangent vectors as they would be in balls of radius 1.

    They are √c·u, of shape (N, balls, dim/balls).
    """
    return ball.by_ball(ball.tangent(features)) * ball.c.view(-1, 1).sqrt()


def unit_ball_radii(tangents: Tensor) -> Tensor:
    """Return the norms of the points to which Eq. 4 maps these vectors, capped at the margin."""
    return tangents.cpu().double().norm(dim=-1).tanh().clamp(max=1 - MARGIN)


@torch.no_grad()
def disk_coordinates(head: nn.Module, features: Tensor, dim: int | None) -> tuple[Tensor, str]:
    """Return where `head` puts the features, as (N, 2) points of the unit disk.

    The second result is the key of `_PROJECTIONS` that says how the points were brought into a
    plane.
    """
    ball = find_ball(head)
    if ball is None or not ball.c.any():
        if ball is not None:
            features = ball.tangent(features)
        elif dim is not None:
            features = next(m for m in head.modules() if isinstance(m, nn.Linear))(features)
        plane = _plane(features)
        return plane * (1 - MARGIN) / plane.norm(dim=1).max().clamp(min=1e-30), "euclidean"
    tangents = unit_ball_tangents(ball, features).flatten(1)
    plane = _plane(tangents)
    angles = torch.atan2(plane[:, 1], plane[:, 0])
    points = torch.view_as_real(torch.polar(unit_ball_radii(tangents), angles))
    return points, "product" if ball.c.numel() > 1 else "exact" if ball.dim <= 2 else "principal"


def _plane(vectors: Tensor) -> Tensor:
    """Return the vectors in two dimensions, using their top principal components if needed."""
    vectors = vectors.cpu().double()
    if vectors.shape[1] > 2:
        vectors = vectors - vectors.mean(0)
        axes = torch.linalg.svd(vectors, full_matrices=False).Vh[:2]
        # An axis's sign is arbitrary, so fix it: the picture must not flip between machines.
        vectors = vectors @ (axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()).T
    return F.pad(vectors, (0, 2 - vectors.shape[1]))


@torch.no_grad()
def _features(diagnostic: Diagnostic, split: Split) -> Tensor:
    model, batches = diagnostic.objective.model, in_order(split, diagnostic.task.device)
    return joined((model.features(x) for x, _ in batches), len(split))
