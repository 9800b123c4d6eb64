"""The Lipschitz constants of Section 3, as printed. Each keeps the last axis of its points.

Where one constant contains another, the inner one is taken at the points that the triangle
inequality passes through. The paper leaves those points unsaid.
"""

import math

import torch
from torch import Tensor

from hnnlib.nn.geometry import Curvature, conformal_factor, expmap, expmap0, mobius_add


def norm(x: Tensor) -> Tensor:
    return x.norm(dim=-1, keepdim=True)


def unclamped_logmap(base: Tensor, x: Tensor, c: float) -> Tensor:
    """`geometry.logmap` with no margin, since the theorems speak of the whole ball."""
    step = mobius_add(-base, x, c)
    reach = (math.sqrt(c) * norm(step)).clamp(min=torch.finfo(x.dtype).tiny)
    return 2 / conformal_factor(base, c) * reach.atanh() / reach * step


def addition_in_c(x: Tensor, y: Tensor, c1: Curvature, c2: Curvature) -> Tensor:
    """Eq. 9."""
    a, b = norm(x), norm(y)
    flat = 2 * a * b + 3 * a**2 * b + 2 * a * b**2
    curved = (c1 + c2) * a**2 * b**2 * (a + b) + c1 * c2 * a**3 * b**3 * (b + 3 * a)
    return (flat + curved) / (_denominator(x, y, c1) * _denominator(x, y, c2))


def addition_from_flat(x: Tensor, y: Tensor, c: float) -> Tensor:
    """Eq. 12, which is Eq. 9 between c and 0."""
    return c * addition_in_c(x, y, c, 0.0)


def addition_in_right(x: Tensor, y1: Tensor, y2: Tensor, c: float) -> Tensor:
    """Eq. 17."""
    a, p, q = norm(x), norm(y1), norm(y2)
    first = a * (5 * a + 5 * p + q)
    second = a**2 * (13 * a * p + a * q + 6 * p**2 + 3 * p * q)
    third = a**3 * (6 * a * p**2 + 3 * a * p * q + 2 * p**3 + 2 * p**2 * q)
    top = 1 + c * first + c**2 * second + c**3 * third
    return top / (_denominator(x, y1, c) * _denominator(x, y2, c))


def addition_in_left(x1: Tensor, x2: Tensor, y: Tensor, c: float) -> Tensor:
    """Eq. 22."""
    p, q, b = norm(x1), norm(x2), norm(y)
    first = b * (3 * b + 3 * p + 7 * q)
    second = b**2 * (7 * p * q + p * b + 5 * q * b + 6 * q**2)
    third = q * b**3 * (4 * p**2 + 4 * p * q + 2 * q * b + p * b)
    top = 1 + c * first + c**2 * second + c**3 * third
    return top / (_denominator(x1, y, c) * _denominator(x2, y, c))


def widest_cosine(x: Tensor, *others: Tensor) -> Tensor:
    """cos θ̃ for the angles between x and the others. A θ̃ below 90° is taken as 90°."""
    cosines = [(x * y).sum(-1, keepdim=True) / (norm(x) * norm(y)) for y in others]
    return torch.stack(cosines).amin(0).clamp(-1, 0)


def printed_angle_factor(cosine: Tensor) -> Tensor:
    """1/(1 − cos θ̃)², as Eqs. 14, 15 and 20 print it."""
    return (1 - cosine) ** -2


def sine_angle_factor(cosine: Tensor) -> Tensor:
    """1/(1 − cos²θ̃)², as Eq. 25 prints it."""
    return (1 - cosine**2) ** -2


def addition_in_c_numerator(c1: float, c2: Curvature) -> Curvature:
    """The bracket of Eq. 14. Its c is not defined there, and is taken as c1, the larger."""
    return 6 / c1**1.5 + 2 / c1 + 4 * c1 * c2 / c1**3.5 + 2 * (c1 + c2) / c1**2.5


def addition_from_flat_numerator(c: float) -> float:
    """The numerator of Eq. 15."""
    return 8 / math.sqrt(c) + 2


def exp_in_base(y1: Tensor, y2: Tensor, v: Tensor, c: float, simplified: bool = False) -> Tensor:
    """Eq. 27, or Eq. 29 if `simplified`."""
    z1, z2 = _step(y1, v, c), _step(y2, v, c)
    spread = 2 * math.sqrt(c) if simplified else c * (norm(y1) + norm(y2))
    through_step = addition_in_right(y1, z1, z2, c) * spread * norm(v) / (1 - math.sqrt(c)) ** 2
    return through_step + addition_in_left(y1, y2, z2, c)


def exp_in_vector(y: Tensor, v1: Tensor, v2: Tensor, c: float, simplified: bool = False) -> Tensor:
    """Eq. 31, or Eq. 33 if `simplified`."""
    inner = addition_in_right(y, _step(y, v1, c), _step(y, v2, c), c)
    reach, stretch = math.sqrt(c) * norm(v2), conformal_factor(y, c) / 2
    if simplified:
        return inner / abs(1 - math.sqrt(c)) + 2 * inner / reach
    return inner * (stretch + 2 * (reach * stretch).tanh() / reach)


def log_in_base(y1: Tensor, y2: Tensor, x: Tensor, c: float, simplified: bool = False) -> Tensor:
    """Eq. 35, or Eq. 37 if `simplified`."""
    inner, root = addition_in_left(-y1, -y2, x, c), math.sqrt(c)
    if simplified:
        return 4 * inner + 1 / 2 + root * inner
    return inner * (1 + c * norm(x) * norm(y1)) ** 2 + root / 4 * norm(y1 + y2) + root * inner


def layer_in_base(y1: Tensor, y2: Tensor, x: Tensor, a: Tensor, b: Tensor, c: float) -> Tensor:
    """Eq. 39, for a layer that multiplies by the number a and a loss with L_𝓛 = 1."""
    v1, v2 = a * unclamped_logmap(y1, x, c), a * unclamped_logmap(y2, x, c)
    through_log = exp_in_vector(y2, v1, v2, c) * log_in_base(y1, y2, x, c) * a.abs()
    outer = addition_in_left(expmap(y1, v1, c), expmap(y2, v2, c), b, c)
    return outer * (exp_in_base(y1, y2, v1, c) + through_log)


def layer_from_flat(x: Tensor, a: Tensor, b: Tensor, c: float) -> Tensor:
    """Eq. 88, for the same layer and loss."""
    u = unclamped_logmap(torch.zeros_like(x), x, c)
    z = expmap0(a * u, c)
    maps = norm(a * u) - norm(z) + a.abs() * (norm(u) - norm(x))  # Lemmas 1 and 2
    return addition_from_flat(a * x, b, c) + addition_in_left(z, a * x, b, c) * maps


def _denominator(x: Tensor, y: Tensor, c: Curvature) -> Tensor:
    """Eq. 10."""
    return (1 + 2 * c * (x * y).sum(-1, keepdim=True) + (c * norm(x) * norm(y)) ** 2).abs()


def _step(y: Tensor, v: Tensor, c: float) -> Tensor:
    """What exp adds to its base point (Eq. 3)."""
    return expmap0(conformal_factor(y, c) * v / 2, c)
