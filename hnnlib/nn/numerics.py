"""How the layers compute: in true float32 or wider, whatever is set around them."""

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
