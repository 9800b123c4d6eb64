"""Theorem 8: the PAC-Bayes bound on a trained model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hnnbook.theory.checks import Check
from hnnlib._utils.derivatives import flatten
from hnnlib._utils.model_state import preserved
from hnnlib.measure.landscape import sharpness_curve

Batches = Sequence[tuple[Tensor, Tensor]]

RADII = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0, 5.0)
#: The bound may fail with this probability.
DELTA = 0.05
ASCENT_STEPS = 2


def complexity(
    weight_norm: float, radius: float, weights: int, samples: int, delta: float = DELTA
) -> float:
    """Eq. 71."""
    spread = (weight_norm / radius * (1 + math.sqrt(math.log(samples) / weights))) ** 2
    confidence = 4 * math.log(samples / delta) + 8 * math.log(6 * samples + 3 * weights)
    return math.sqrt((weights * math.log1p(spread) + confidence) / (samples - 1))


def curvature_factor(c: float) -> float:
    """artanh(c^¼)/√c of Eq. 72. It is NaN where it is not real."""
    return float(torch.tensor(c**0.25, dtype=torch.float64).atanh() / math.sqrt(c))


@dataclass(frozen=True)
class Bound:
    """Eq. 68 at each radius, without the terms of Eqs. 56 and 72, whose constants are not given.

    Those terms are never negative, and ascent can only fall short of Eq. 69's maximum. So the
    theorem's bound is at least `total`.
    """

    radii: tuple[float, ...]
    train_loss: float
    test_loss: float
    sharpness: Tensor
    complexity: Tensor
    weights: int
    samples: int
    #: The loss of giving every class the same probability.
    guessing: float

    @property
    def total(self) -> Tensor:
        return self.train_loss + self.sharpness + self.complexity  # Eq. 68


def evaluate_bound(
    model: nn.Module, train: Batches, test: Batches, radii: Sequence[float] = RADII
) -> Bound:
    """For cross-entropy. `train` must be the whole training set."""

    def loss(batch: tuple[Tensor, Tensor]) -> Tensor:
        return F.cross_entropy(model(batch[0]), batch[1])

    def mean_loss(batches: Batches) -> float:
        return sum(float(loss(b)) * len(b[1]) for b in batches) / sum(len(y) for _, y in batches)

    params = list(model.parameters())
    w, samples = flatten(params, params[0]).detach(), sum(len(y) for _, y in train)
    with preserved(model, training=False):
        sharpness = sharpness_curve(loss, params, radii, batches=train, steps=ASCENT_STEPS)
        with torch.no_grad():
            train_loss, test_loss = mean_loss(train), mean_loss(test)
            classes = model(train[0][0]).shape[-1]
    return Bound(
        radii=tuple(radii),
        train_loss=train_loss,
        test_loss=test_loss,
        sharpness=sharpness.clamp(min=0),
        complexity=sharpness.new_tensor(
            [complexity(float(w.norm()), radius, len(w), samples) for radius in radii]
        ),
        weights=len(w),
        samples=samples,
        guessing=math.log(classes),
    )


def generalisation_check(bounds: Sequence[Bound]) -> Check:
    """Each model's test loss against its bound at the radius where that is least."""
    observed, least, guessing = torch.tensor(
        [(bound.test_loss, float(bound.total.min()), bound.guessing) for bound in bounds],
        dtype=torch.float64,
    ).T
    return Check(
        8, "Eq. 68 with Eq. 71 as its last term", "main", observed, least, trivial=guessing
    )
