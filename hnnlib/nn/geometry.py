"""The operations of the Poincaré ball of curvature −c (Eqs. 1 to 5), for any c ≥ 0.

Points and vectors lie along the last axis. Every function is continuous down to c = 0, where the
ball is flat space and distances are twice the Euclidean ones.
"""

import math
import warnings

import torch
from torch import Tensor

from hnnlib.nn.numerics import artanh_ratio, is_eager, scaled_asinh, tanh_ratio

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # geoopt's use of torch.jit.script is deprecated
    from geoopt.manifolds.stereographic import math as stereographic

# Use the plain Python form of geoopt's functions. Their TorchScript form cannot be exported, and
# on a GPU it is compiled again at run time.
_lambda_x, _mobius_add = (
    getattr(scripted, "_torchdynamo_inline", scripted)
    for scripted in (stereographic._lambda_x, stereographic._mobius_add)
)

Curvature = float | Tensor

#: Points stay within (1 − MARGIN)/√c of the origin, as in Khrulkov et al. (2020).
MARGIN = 1e-3
#: The margin in float64, which can tell points apart much nearer to the boundary.
FLOAT64_MARGIN = 1e-7
#: The value of √c‖u‖ at which `expmap0` reaches the margin. Longer vectors get no further.
MAX_REACH = math.atanh(1 - MARGIN)


def check_curvature(c: Curvature) -> None:
    """Raise ValueError unless every c is finite and at least 0."""
    # Reading c from a GPU would make the CPU wait for it, and under a compiler c has no value.
    if not is_eager() or (isinstance(c, Tensor) and not c.is_cpu):
        return
    for value in c.reshape(-1).tolist() if isinstance(c, Tensor) else [c]:
        if not 0 <= value < math.inf:
            raise ValueError(
                f"c must be finite and at least 0, not {value}. The ball's curvature is −c, "
                "so for a curvature of −1 pass c=1."
            )


def as_curvature(c: Curvature, like: Tensor) -> Tensor:
    """Check c, and return it as a tensor with the dtype and device of `like`.

    If c is a tensor, gradients still reach it.
    """
    if isinstance(c, int | float):
        check_curvature(c)
        return like.new_full((), c)  # copying a CPU tensor would wait for the GPU
    c = torch.as_tensor(c, dtype=like.dtype, device=like.device)
    check_curvature(c)
    return c


def squared_norm(x: Tensor) -> Tensor:
    """Return ‖x‖², keeping the last axis. Unlike the norm, it is smooth at 0."""
    return (x * x).sum(-1, keepdim=True)


def conformal_factor(x: Tensor, c: Curvature) -> Tensor:
    """Return λ = 2 / (1 − c‖x‖²), the factor by which the ball magnifies lengths at x.

    The result keeps the last axis.
    """
    return _lambda_x(x, -as_curvature(c, x), keepdim=True)


def mobius_add(x: Tensor, y: Tensor, c: Curvature) -> Tensor:
    """Return x ⊕ y, the Möbius sum, which is the ball's form of addition (Eq. 1).

    >>> mobius_add(torch.tensor([0.5]), torch.tensor([0.5]), 1.0)
    tensor([0.8000])
    """
    return _mobius_add(x, y, -as_curvature(c, x))  # Eq. 1


def distance(x: Tensor, y: Tensor, c: Curvature) -> Tensor:
    """Return the hyperbolic distance between x and y (Eq. 2, with its signs corrected).

        d(x, y) = arcosh(1 + 2c‖x−y‖² / ((1−c‖x‖²)(1−c‖y‖²))) / √c

    The gradient at x = y is taken as 0.

    >>> distance(torch.tensor([0.5, 0.0]), torch.zeros(2), 1.0)
    tensor(1.0986)
    """
    c = as_curvature(c, x)
    chord = squared_norm(x - y) * conformal_factor(x, c) * conformal_factor(y, c) / 4
    apart = chord > torch.finfo(x.dtype).tiny ** 0.5
    chord = torch.where(apart, chord, 1.0).sqrt() * apart
    return 2 * scaled_asinh(chord, c).squeeze(-1)  # arcosh(1 + 2s²) = 2 asinh s


def expmap0(u: Tensor, c: Curvature) -> Tensor:
    """Map a vector u at the origin into the ball: tanh(√c‖u‖)·u / (√c‖u‖) (Eq. 4).

    >>> expmap0(torch.tensor([1.0, 0.0]), 1.0)
    tensor([0.7616, 0.0000])
    """
    return u * tanh_ratio(as_curvature(c, u) * squared_norm(u), _margin(u))


def logmap0(x: Tensor, c: Curvature) -> Tensor:
    """Return the vector that `expmap0` maps to the point x: artanh(√c‖x‖)·x / (√c‖x‖)."""
    return x * artanh_ratio(as_curvature(c, x) * squared_norm(x), _margin(x))


def expmap(base: Tensor, u: Tensor, c: Curvature) -> Tensor:
    """Map a vector u at the point `base` into the ball: base ⊕ exp₀(λ·u/2) (Eq. 3)."""
    return project(mobius_add(base, expmap0(conformal_factor(base, c) * u / 2, c), c), c)


def logmap(base: Tensor, x: Tensor, c: Curvature) -> Tensor:
    """Return the vector at `base` that `expmap` maps to x: (2/λ)·log₀(−base ⊕ x).

    This is Eq. 5, with its norms corrected.
    """
    return 2 / conformal_factor(base, c) * logmap0(mobius_add(-base, x, c), c)


def project(x: Tensor, c: Curvature) -> Tensor:
    """Move any point that lies beyond the margin back onto it, towards the origin."""
    limit = (1 - _margin(x)) ** 2
    return x * (as_curvature(c, x) * squared_norm(x) / limit).clamp(min=1).rsqrt()


def clip_features(u: Tensor, radius: float | Tensor) -> Tensor:
    """Shorten each vector u to a norm of at most `radius`, as Guo et al. (2022) do.

    >>> clip_features(torch.tensor([[3.0, 4.0], [0.3, 0.4]]), 1.0)
    tensor([[0.6000, 0.8000],
            [0.3000, 0.4000]])
    """
    return u * (squared_norm(u) / radius**2).clamp(min=1).rsqrt()


def _margin(x: Tensor) -> float:
    return FLOAT64_MARGIN if x.dtype == torch.float64 else MARGIN
