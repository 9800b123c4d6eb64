"""Arithmetic that keeps the hyperbolic layers accurate.

The first functions compute in float32 or float64 even under autocast or TF32, because points near
the ball's boundary need every digit.

The others compute ratios f(√z)/√z. Every map of the ball is such a ratio, with z = c‖x‖². The ratio
is smooth at z = 0, but its derivatives lose their digits there if it is computed as a quotient. So
a Taylor series is used for small z.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from hnnlib._utils.precision import at_least_float32, autocasts, without_autocast


def is_transformed(*tensors: Tensor) -> bool:
    """Return whether `torch.func` or forward-mode differentiation is acting on the tensors."""
    return torch._C._are_functorch_transforms_active() or any(
        forward_ad.unpack_dual(t).tangent is not None for t in tensors
    )


def is_eager(*tensors: Tensor) -> bool:
    """Return whether the tensors are in plain eager mode: not compiled, traced or transformed."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or is_transformed(*tensors))


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b, without letting autocast or TF32 round the factors.

    Where float32 would be rounded, the product is computed in float64. Changing torch's flags
    instead would not reach the backward passes, or compiled code.
    """
    # torch.compile puts the whole backward pass under the autocast of the forward pass.
    recast = torch.compiler.is_compiling() and autocasts(a)
    if a.dtype == torch.float32 and not a.is_mps and (recast or _rounds_float32(a.is_cuda)):
        return (a.double() @ b.double()).float()
    with without_autocast(a):
        return a @ b


def projected(x: Tensor, layer: nn.Module | None) -> Tensor:
    """Return `layer(x)`, or x if there is no layer, computed in at least float32."""
    if layer is None or isinstance(layer, nn.Identity):
        return at_least_float32(x)[0]
    if not isinstance(layer, nn.Linear) or layer._forward_pre_hooks or layer.bias is None:
        with without_autocast(x):  # the layer was pruned, or replaced by an adapter
            return at_least_float32(layer(x.to(next(layer.parameters(), x).dtype)))[0]
    x, weight, bias = at_least_float32(x, layer.weight, layer.bias)
    return product(x, weight.mT) + bias


def narrowed(result: Tensor, x: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert a layer's float32 result back to `dtype` if its input x also had that dtype.

    A model that was converted to half precision then stays in it. Under autocast, the result is
    left as it is.
    """
    return result.to(dtype) if x.dtype == dtype and not autocasts(x) else result


def _rounds_float32(cuda: bool) -> bool:
    """Return whether torch's flags let float32 matrix products use TF32 or bfloat16."""
    if not hasattr(torch.backends.mkldnn, "matmul"):  # before torch 2.9
        return torch.get_float32_matmul_precision() != "highest"
    flags = getattr(torch.backends, "cuda" if cuda else "mkldnn").matmul
    return flags.fp32_precision in ("tf32", "bf16")


# This does what torch.compiler.assume_constant_result does, without its seconds of import time.
_rounds_float32._dynamo_marked_constant = True  # type: ignore[attr-defined]


def tanh_ratio(z: Tensor, margin: float) -> Tensor:
    """Return min(tanh √z, 1 − margin) / √z."""
    return _ratio(z, lambda root: root.tanh().clamp(max=1 - margin), (-1 / 3, 2 / 15, -17 / 315))


def artanh_ratio(z: Tensor, margin: float) -> Tensor:
    """Return artanh(min(√z, 1 − margin)) / √z."""
    return _ratio(z, lambda root: root.clamp(max=1 - margin).atanh(), (1 / 3, 1 / 5, 1 / 7))


def sinh_ratio(z: Tensor) -> Tensor:
    """Return sinh √z / √z."""
    return _ratio(z, torch.sinh, (1 / 6, 1 / 120, 1 / 5040))


def root_floor(dtype: torch.dtype) -> float:
    """Return a lower limit for √c, which lets a formula divide by √c when c is 0.

    It is too small to change any digit of a ratio, and large enough that its powers do not
    underflow.
    """
    return torch.finfo(dtype).tiny ** 0.25


def asinh_and_cosh(y: Tensor) -> tuple[Tensor, Tensor]:
    """Return asinh y and its cosh, √(1 + y²), without gradients.

    This is faster than `torch.asinh`, which is not vectorised on CPUs.
    """
    y = y.detach()
    cosh = torch.addcmul(y.new_ones(()), y, y).sqrt_()
    # asinh |y| = log(1 + |y|·(1 + |y|/(1 + cosh))), computed in place.
    angle = cosh + 1
    torch.addcmul(y, y, torch.div(y, angle, out=angle).abs_(), out=angle)
    return angle.abs_().log1p_().copysign_(y), cosh


def scaled_asinh(t: Tensor, c: Tensor) -> Tensor:
    """Return asinh(√c·t) / √c, which is t at c = 0.

    >>> scaled_asinh(torch.tensor([3.0, -3.0]), torch.tensor([0.0, 1.0]))
    tensor([ 3.0000, -1.8184])
    """
    # Only a derivative in c needs the series. Under vmap, `requires_grad` would hide it.
    if c.requires_grad or is_transformed(c):
        return t * _ratio(c * t * t, torch.asinh, (-1 / 6, 3 / 40, -5 / 112))
    root = c.sqrt().clamp(min=root_floor(t.dtype))
    return (t * root).asinh() / root


def _ratio(z: Tensor, f: Callable[[Tensor], Tensor], coefficients: tuple[float, ...]) -> Tensor:
    """Return f(√z)/√z. For small z it uses the series 1 + a₁z + a₂z² + … of `coefficients`."""
    # Each branch sees only its own range, or the unused one would put NaN in the gradient.
    near = z < (1e-4 if z.dtype == torch.float64 else 1e-2)
    small, root = torch.where(near, z, 0.0), torch.where(near, 0.5, z).sqrt()
    series = small * coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        series = (series + coefficient) * small
    return torch.where(near, series + 1, f(root) / root)


def inverse_softplus(c: Tensor) -> Tensor:
    """Return log(exp(c) − 1) without overflow. geoopt's ball stores c in this form."""
    return c + (-torch.expm1(-c)).log()
