"""Theorems 1 to 7, and Eq. 88 of Theorem 8, on random points of the ball."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hnnbook.theory import constants
from hnnbook.theory.checks import Check
from hnnbook.theory.constants import norm, unclamped_logmap
from hnnlib.nn.geometry import conformal_factor, expmap, mobius_add

CURVATURES = (1e-4, 0.01, 0.1, 0.5, 1.0, 2.0)
DIMENSIONS = (2, 16)
#: Points come as near the boundary as this many decimal places of the ball's radius.
DEPTH = 5
#: The constants' limits are read off here.
NEARLY_FLAT = 1e-16


@dataclass(frozen=True)
class _Sampler:
    """Half of each sample is ordinary, and half is where a bound is most likely to be strained."""

    c: float
    dim: int
    count: int
    #: NumPy's legacy generator gives the same numbers on every machine.
    random: np.random.RandomState

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.from_numpy(self.random.uniform(low, high, (self.count, 1)))

    def either(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.where(self.uniform() < 0.5, first, second)

    def vectors(self, reach: Tensor) -> Tensor:
        directions = torch.from_numpy(self.random.normal(size=(self.count, self.dim)))
        return directions / norm(directions) * reach / math.sqrt(self.c)

    def small(self) -> Tensor:
        return 10 ** self.uniform(-3, 0)

    def points(self) -> Tensor:
        return self.vectors(self.either(self.uniform(), 1 - 10 ** self.uniform(-DEPTH, 0)))

    def pair(self) -> tuple[Tensor, Tensor]:
        first = self.points()
        near = mobius_add(first, self.vectors(self.small() / 2), self.c)
        return first, self.either(self.points(), near)

    def tangents(self, base: Tensor) -> Tensor:
        return self.vectors(4 * self.small()) * 2 / conformal_factor(base, self.c)


def lipschitz_checks(seeds: Sequence[int] = (0,), count: int = 1000) -> list[Check]:
    """Every inequality, on `count` cases for each seed, curvature and dimension."""
    groups = (_addition_in_c, _addition_in_points, _maps, _layer)
    everywhere = _sampled(groups, CURVATURES, seeds, count)
    # Theorem 8 assumes the second region, which lies within the ball only for c < 1.
    inner = _sampled([_log_if_clipped], CURVATURES, seeds, count)
    inner += _sampled([_log_as_theorem_8_assumes], [c for c in CURVATURES if c < 1], seeds, count)
    return sorted(everywhere + inner, key=lambda check: check.theorem)


def _sampled(
    groups: Sequence[Callable[[_Sampler], Iterator[Check]]],
    curvatures: Sequence[float],
    seeds: Sequence[int],
    count: int,
) -> list[Check]:
    generators = [np.random.RandomState(seed) for seed in seeds]
    batches = [
        [check for group in groups for check in group(_Sampler(c, dim, count, random))]
        for random in generators
        for c in curvatures
        for dim in DIMENSIONS
    ]
    return [
        replace(
            parts[0],
            observed=torch.cat([part.observed for part in parts]).flatten(),
            bound=torch.cat([part.bound for part in parts]).flatten(),
        )
        for parts in zip(*batches, strict=True)
    ]


def layer(y: Tensor, x: Tensor, a: Tensor, b: Tensor, c: float) -> Tensor:
    """Eq. 6 at the tangent point y, with multiplication by the number a as its linear map."""
    return mobius_add(expmap(y, a * unclamped_logmap(y, x, c), c), b, c)


def _addition_in_c(sample: _Sampler) -> Iterator[Check]:
    c, x, y = sample.c, sample.points(), sample.points()
    other = c * (1 - sample.small())
    slope = norm(mobius_add(x, y, c) - mobius_add(x, y, other)) / (c - other)
    yield Check(1, "Eq. 9", "main", slope, constants.addition_in_c(x, y, c, other))

    cosine, top = constants.widest_cosine(x, y), constants.addition_in_c_numerator(c, other)
    printed, sine = constants.printed_angle_factor(cosine), constants.sine_angle_factor(cosine)
    gap = norm(mobius_add(x, y, c) - (x + y))
    yield Check(1, "Eq. 12", "printed", gap, constants.addition_from_flat(x, y, c))
    yield Check(1, "Eq. 14", "printed", slope, (c - other) * top * printed)
    yield Check(1, "Eq. 14 over sin⁴θ̃, without |c₂ − c₁|", "mended", slope, top * sine)
    yield Check(1, "Eq. 15", "printed", gap, constants.addition_from_flat_numerator(c) * printed)


def _addition_in_points(sample: _Sampler) -> Iterator[Check]:
    c, x, (p, q) = sample.c, sample.points(), sample.pair()
    cosine = constants.widest_cosine(x, p, q)
    printed, sine = constants.printed_angle_factor(cosine), constants.sine_angle_factor(cosine)
    slope = norm(mobius_add(x, p, c) - mobius_add(x, q, c)) / norm(p - q)
    yield Check(2, "Eq. 17", "main", slope, constants.addition_in_right(x, p, q, c))
    yield Check(2, "Eq. 20", "printed", slope, 48 * printed)
    yield Check(2, "Eq. 20 over sin⁴θ̃", "mended", slope, 48 * sine)

    slope = norm(mobius_add(p, x, c) - mobius_add(q, x, c)) / norm(p - q)
    yield Check(3, "Eq. 22", "main", slope, constants.addition_in_left(p, q, x, c))
    yield Check(3, "Eq. 25", "printed", slope, 44 * sine)


def _maps(sample: _Sampler) -> Iterator[Check]:
    c, x, (p, q) = sample.c, sample.points(), sample.pair()
    v = sample.tangents(p)
    slope = norm(expmap(p, v, c) - expmap(q, v, c)) / norm(p - q)
    yield Check(4, "Eq. 27", "main", slope, constants.exp_in_base(p, q, v, c))
    yield Check(4, "Eq. 29", "printed", slope, constants.exp_in_base(p, q, v, c, simplified=True))

    w = v + sample.tangents(p)
    slope = norm(expmap(p, v, c) - expmap(p, w, c)) / norm(v - w)
    yield Check(5, "Eq. 31", "main", slope, constants.exp_in_vector(p, v, w, c))
    yield Check(5, "Eq. 33", "printed", slope, constants.exp_in_vector(p, v, w, c, simplified=True))

    slope = norm(unclamped_logmap(p, x, c) - unclamped_logmap(q, x, c)) / norm(p - q)
    yield Check(6, "Eq. 35", "main", slope, constants.log_in_base(p, q, x, c))
    yield Check(6, "Eq. 37", "printed", slope, constants.log_in_base(p, q, x, c, simplified=True))


def _log_if_clipped(sample: _Sampler) -> Iterator[Check]:
    yield _log_within(sample, math.tanh(math.sqrt(sample.c)), "for features clipped to norm 1")


def _log_as_theorem_8_assumes(sample: _Sampler) -> Iterator[Check]:
    yield _log_within(sample, sample.c**0.25, "for norms up to c^(−1/4), with c < 1")


def _log_within(sample: _Sampler, share: float, region: str) -> Check:
    """Theorem 6, with all three points within that `share` of the ball's radius."""
    c, (x, p, q) = sample.c, (share * point for point in (sample.points(), *sample.pair()))
    slope = norm(unclamped_logmap(p, x, c) - unclamped_logmap(q, x, c)) / norm(p - q)
    return Check(6, f"Eq. 35 {region}", "repair of main", slope, constants.log_in_base(p, q, x, c))


def _layer(sample: _Sampler) -> Iterator[Check]:
    """No loss with L_𝓛 = 1 can change by more than the layer's output does."""
    c, x, b, (p, q) = sample.c, sample.points(), sample.points(), sample.pair()
    a = sample.uniform(-1, 1)
    slope = norm(layer(p, x, a, b, c) - layer(q, x, a, b, c)) / norm(p - q)
    yield Check(7, "Eq. 39", "main", slope, constants.layer_in_base(p, q, x, a, b, c))
    gap = norm(layer(torch.zeros_like(x), x, a, b, c) - (a * x + b))
    yield Check(8, "Eq. 88", "printed", gap, constants.layer_from_flat(x, a, b, c))


class Limit(NamedTuple):
    equation: str
    printed: float
    found: float


def flat_limits() -> list[Limit]:
    """The constants as c → 0 at fixed points, with a layer's weight of 1."""
    rows = [[0.3, 0.4], [-0.5, 0.1], [0.2, -0.6], [0.1, 0.1]]
    x, p, q, b = torch.tensor(rows, dtype=torch.float64)
    c, a = NEARLY_FLAT, x.new_ones(1)
    return [
        Limit(equation, printed, float(found))
        for equation, printed, found in [
            ("Eq. 13", 0, constants.addition_from_flat(x, p, c)),
            ("Eq. 19", 1, constants.addition_in_right(x, p, q, c)),
            ("Eq. 24", 1, constants.addition_in_left(p, q, x, c)),
            ("Eq. 28", 1, constants.exp_in_base(p, q, x, c)),
            ("Eq. 32", 1, constants.exp_in_vector(x, p, q, c)),
            ("Eq. 36", 1, constants.log_in_base(p, q, x, c)),
            ("Eq. 40", 2, constants.layer_in_base(p, q, x, a, b, c)),
            ("Eq. 91", 0, constants.layer_from_flat(x, a, b, c)),
        ]
    ]
