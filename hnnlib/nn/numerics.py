"""How the layers compute: in true float32 or wider, whatever is set around them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from hnnlib._utils.precision import at_least_float32, autocasts, without_autocast


def is_transformed(*tensors: Tensor) -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work on them."""
    return torch._C._are_functorch_transforms_active() or any(
        forward_ad.unpack_dual(t).tangent is not None for t in tensors
    )


def is_eager(*tensors: Tensor) -> bool:
    """Whether plain autograd alone sees them: no compiler, exporter or transform."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or is_transformed(*tensors))


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, with no rounding of its factors by autocast or TF32.

    Where float32 would be rounded it goes through float64. Unlike a change of torch's flags, that
    reaches derivatives of every order, and compiled code.
    """
    # torch.compile puts the whole backward pass under the autocast of the forward pass.
    recast = torch.compiler.is_compiling() and autocasts(a)
    if a.dtype == torch.float32 and not a.is_mps and (recast or _rounds_float32(a.is_cuda)):
        return (a.double() @ b.double()).float()
    with without_autocast(a):
        return a @ b


def projected(x: Tensor, layer: nn.Module | None) -> Tensor:
    """x through an optional linear layer, in float32 or wider."""
    if layer is None or isinstance(layer, nn.Identity):
        return at_least_float32(x)[0]
    if not isinstance(layer, nn.Linear) or layer._forward_pre_hooks or layer.bias is None:
        with without_autocast(x):  # a user has pruned it, or put an adapter in its place
            return at_least_float32(layer(x.to(next(layer.parameters(), x).dtype)))[0]
    x, weight, bias = at_least_float32(x, layer.weight, layer.bias)
    return product(x, weight.mT) + bias


def narrowed(result: Tensor, x: Tensor, dtype: torch.dtype) -> Tensor:
    """Back in half precision, if a layer of that `dtype` was given such an x outside autocast."""
    return result.to(dtype) if x.dtype == dtype and not autocasts(x) else result


def _rounds_float32(cuda: bool) -> bool:
    if not hasattr(torch.backends.mkldnn, "matmul"):  # before torch 2.9
        return torch.get_float32_matmul_precision() != "highest"
    flags = getattr(torch.backends, "cuda" if cuda else "mkldnn").matmul
    return flags.fp32_precision in ("tf32", "bf16")


# As torch.compiler.assume_constant_result, which would add seconds to every import.
_rounds_float32._dynamo_marked_constant = True  # type: ignore[attr-defined]


def tanh_ratio(z: Tensor, margin: float) -> Tensor:
    """min(tanh √z, 1 − margin) / √z."""
    return _ratio(z, lambda root: root.tanh().clamp(max=1 - margin), (-1 / 3, 2 / 15, -17 / 315))


def artanh_ratio(z: Tensor, margin: float) -> Tensor:
    """artanh(min(√z, 1 − margin)) / √z."""
    return _ratio(z, lambda root: root.clamp(max=1 - margin).atanh(), (1 / 3, 1 / 5, 1 / 7))


def sinh_ratio(z: Tensor) -> Tensor:
    """sinh √z / √z."""
    return _ratio(z, torch.sinh, (1 / 6, 1 / 120, 1 / 5040))


def root_floor(dtype: torch.dtype) -> float:
    """A √c too small to change any digit of a ratio, whose powers still do not underflow."""
    return torch.finfo(dtype).tiny ** 0.25


def asinh_and_cosh(y: Tensor) -> tuple[Tensor, Tensor]:
    """asinh y and √(1 + y²), with no graph. torch.asinh is not vectorised on CPUs."""
    y = y.detach()
    cosh = torch.addcmul(y.new_ones(()), y, y).sqrt_()
    angle = cosh + 1  # and then, in the same memory, log(1 + |y|·(1 + |y|/(1 + cosh)))
    torch.addcmul(y, y, torch.div(y, angle, out=angle).abs_(), out=angle)
    return angle.abs_().log1p_().copysign_(y), cosh


def scaled_asinh(t: Tensor, c: Tensor) -> Tensor:
    """asinh(√c·t) / √c, which is t at c = 0.

    >>> scaled_asinh(torch.tensor([3.0, -3.0]), torch.tensor([0.0, 1.0]))
    tensor([ 3.0000, -1.8184])
    """
    # Only a derivative in c needs the series. Under vmap, `requires_grad` does not tell of one.
    if c.requires_grad or is_transformed(c):
        return t * _ratio(c * t * t, torch.asinh, (-1 / 6, 3 / 40, -5 / 112))
    root = c.sqrt().clamp(min=root_floor(t.dtype))
    return (t * root).asinh() / root


def _ratio(z: Tensor, f: Callable[[Tensor], Tensor], coefficients: tuple[float, ...]) -> Tensor:
    """f(√z)/√z, whose series is 1 and then these coefficients."""
    # Each branch sees only its own range, or the unused one would put NaN in the gradient.
    near = z < (1e-4 if z.dtype == torch.float64 else 1e-2)
    small, root = torch.where(near, z, 0.0), torch.where(near, 0.5, z).sqrt()
    series = small * coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        series = (series + coefficient) * small
    return torch.where(near, series + 1, f(root) / root)
