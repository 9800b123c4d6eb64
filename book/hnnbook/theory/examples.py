"""Formulas exactly as they are printed, on cases small enough to follow by hand."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hnnbook.theory import constants
from hnnbook.theory.approximation import ORDER, OneWeight, exact_sharpness, series_sharpness
from hnnbook.theory.constants import norm, unclamped_logmap
from hnnbook.theory.generalisation import curvature_factor
from hnnlib.nn import geometry
from hnnlib.nn.geometry import mobius_add
from hnnlib.nn.mlr import mlr_logits
from hnnlib.optim.sharpness import sharpness_measure


class Example(NamedTuple):
    place: str
    case: str
    #: What the printed formula or bound gives. NaN if that is not a real number.
    printed: float
    found: float


def formula_examples() -> list[Example]:
    """Eqs. 2, 5 and 7 and Lemma 2 at c = 1, against `hnnlib.nn.geometry` and `mlr_logits`."""
    x, y, b, a, origin = _points((0.5, 0), (0, 0.3), (0.3, 0), (1, 0), (0, 0))
    distance = (1 - 2 * (x @ x) / (1 + x @ x)).acosh()  # Eq. 2

    length = norm(x - mobius_add(y, x, 1))
    log = 2 / geometry.conformal_factor(y, 1) * length.atanh() * mobius_add(-y, x, 1) / length
    misses = [norm(geometry.expmap(y, v, 1) - x) for v in (log, geometry.logmap(y, x, 1))]  # Eq. 5

    scale = geometry.conformal_factor(b, 1)
    inner = 2 * (mobius_add(-b, x, 1) @ a) / (1 - norm(mobius_add(b, x, 1)) ** 2)  # Eq. 7
    # The library keeps its normals at the origin. Moving Eq. 7's there multiplies it by λ/2.
    logit = mlr_logits(x[None], b[None], scale / 2 * a[None], 1)
    return [
        _example("Eq. 2", "Distance from 0 to x", distance, geometry.distance(x, origin, 1)),
        _example("Eq. 5", "‖exp(log x) − x‖ at y = (0, 0.3)", *misses),
        _example("Eq. 7", "Logit for b = (0.3, 0), a = (1, 0)", scale * inner.asinh(), logit),
        _example(
            "Lemma 2", "‖x − log₀ x‖", norm(x) - norm(x).atanh(), norm(x - geometry.logmap0(x, 1))
        ),
    ]


def counterexamples() -> list[Example]:
    """A printed bound at c = 1, and the larger quantity that it should bound."""
    x, y = _points((0.5, 0), (0, 0.5))
    in_c = _example(
        "Eq. 14",
        "x = (0.5, 0), y = (0, 0.5), c₂ = 0.999",
        0.001**2 * constants.addition_in_c_numerator(1.0, 0.999),
        norm(mobius_add(x, y, 1) - mobius_add(x, y, 0.999)),
    )
    x, p, q = _points((0.99, 0), (-0.99, 0), (-0.98, 0))
    in_y = _example(
        "Eq. 20",
        "x = −y₁ = (0.99, 0), y₂ = (−0.98, 0)",
        48 * constants.printed_angle_factor(constants.widest_cosine(x, p, q)) * norm(p - q),
        norm(mobius_add(x, p, 1) - mobius_add(x, q, 1)),
    )
    steep = OneWeight(4.0, steps=2, cubic=0.0)
    series_error = (steep.terms("paper") - steep.terms("exact"))[0].abs()
    return [
        in_c,
        in_y,
        _logmap_example("Eq. 35", 1e-4, simplified=False),
        _logmap_example("Eq. 37", 1e-9, simplified=True),
        _example("Lemma 3", "Losses 2w² − cw and w, J = 2", steep.series_bound(2), series_error),
    ]


def constants_at(c: float) -> dict[str, float]:
    """Constants that are not finite at every c, at fixed points of the ball."""
    x, p, q = _points((0.1, 0.2), (0.2, 0), (0, 0.2))
    return {
        "Eq. 15, numerator": constants.addition_from_flat_numerator(c),
        "Eq. 27": float(constants.exp_in_base(p, q, x, c)),
        "Eq. 33": float(constants.exp_in_vector(x, p, q, c, simplified=True)),
        "Eq. 58, 1/c over the ball's radius": math.sqrt(c) / c,
        "Eq. 72, artanh(c^¼)/√c": curvature_factor(c),
    }


def sharpness_at(length: float, order: int = ORDER) -> dict[str, float]:
    """Each form of the sharpness measure, and of its slope, for a gradient of this length."""
    gradient = torch.tensor([length, 0], dtype=torch.float64, requires_grad=True)
    series = series_sharpness(gradient, order)
    (slope,) = torch.autograd.grad(series, gradient)
    (continued,) = torch.autograd.grad(sharpness_measure(gradient @ gradient, order), gradient)
    return {
        "Eq. 118": exact_sharpness(gradient).item(),
        "Eq. 120, summed": series.item(),
        "Eq. 121": 1 - (1 - length**2) ** order,
        "Eq. 125": 1 - (1 - length**2) ** (order + 1),
        "hnnlib": sharpness_measure(gradient @ gradient, order).item(),
        "Slope of Eq. 120": float(slope[0]),
        "Slope in hnnlib": float(continued[0]),
        "Slope in Eq. 134": 2 * order * (1 - length) ** (order - 1) * length,
    }


def hypergradient_examples() -> list[Example]:
    """Eq. 144 by its terms, for the training loss 2w² − cw and the validation loss w."""
    printed, exact = (OneWeight(4.0, cubic=0.0).estimate(method) for method in ("paper", "exact"))
    return [
        _example(place, case, getattr(printed, term), getattr(exact, term))
        for place, case, term in [
            ("Eq. 140", "U₁", "validation_response"),
            ("Section 5", "∂ŝn/∂c", "sharpness_direct"),
            ("Eq. 143", "U₂", "sharpness_response"),
            ("Eq. 144", "dF/dc", "value"),
        ]
    ]


def _logmap_example(place: str, gap: float, simplified: bool) -> Example:
    x, p, q = _points((1 - gap, 0), (0, 0), (0, 0.01))
    return _example(
        place,
        f"x = (1 − {gap:g}, 0), y₁ = 0, y₂ = (0, 0.01)",
        constants.log_in_base(p, q, x, 1.0, simplified) * norm(p - q),
        norm(unclamped_logmap(p, x, 1.0) - unclamped_logmap(q, x, 1.0)),
    )


def _points(*rows: tuple[float, float]) -> tuple[Tensor, ...]:
    return torch.tensor(rows, dtype=torch.float64).unbind()


def _example(place: str, case: str, printed: float | Tensor, found: float | Tensor) -> Example:
    return Example(place, case, float(printed), float(found))
