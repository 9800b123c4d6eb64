"""ResNet-32 as an autograd function over the kernels, with two derivatives."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from hnnbook.winograd.nearby import Nearby
from hnnbook.winograd.passes import Form, KernelPass


class FastResNet32(nn.Sequential):
    """The same layers and state. A pass that the kernels do not suit goes through torch."""

    def forward(self, x: Tensor) -> Tensor:
        convs = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)]
        norms: list[Any] = [layer for layer in self.modules() if isinstance(layer, nn.BatchNorm2d)]
        suits = x.is_cpu and x.dtype == torch.float32 and x.shape[1:] == (3, 32, 32)
        mixed = len({norm.training for norm in norms}) > 1
        # A mode of torch functions is how hnnlib asks for a second derivative.
        twice = torch.overrides.has_torch_function([x])
        measures = twice and not norms[0].training  # a diagnostic gets exact derivatives
        if torch.is_autocast_enabled("cpu") or x.requires_grad or mixed or measures or not suits:
            return super().forward(x)
        pairs = list(zip(convs, norms, strict=True))
        weights = [w for conv, norm in pairs for w in (conv.weight, norm.weight, norm.bias)]
        forms = [Form(conv.stride[0], norm.eps, _running(norm)) for conv, norm in pairs]
        with torch.no_grad():
            made = KernelPass(x, forms, weights)
            if norms[0].training:
                _track(norms, made)
        return _Twice.apply(made, *weights)[0] if twice else _Once.apply(made, *weights)


def _running(norm: Any) -> Tensor | None:
    return None if norm.training else torch.stack([norm.running_mean, norm.running_var])


def _track(norms: list[Any], made: KernelPass) -> None:
    """Move the running statistics, as BatchNorm does."""
    for row, name in ((2, "running_mean"), (3, "running_var")):
        found = [layer.statistics[row] for layer in made.layers]
        torch._foreach_lerp_([getattr(n, name) for n in norms], found, [n.momentum for n in norms])
    torch._foreach_add_([norm.num_batches_tracked for norm in norms], 1)


class _Once(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, made: KernelPass, *weights: Tensor) -> Tensor:
        ctx.made = made
        return made.features.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pooled: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.made.gradients(pooled)


class _Twice(torch.autograd.Function):
    """The features, and a flag whose gradient says that `_Gradients` has begun a product."""

    @staticmethod
    def forward(ctx: Any, made: KernelPass, *weights: Tensor) -> tuple[Tensor, Tensor]:
        ctx.made, ctx.nearby = made, Nearby(made, weights)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(flag := torch.zeros(()), *weights)
        return made.features.clone(), flag

    @staticmethod
    def backward(ctx: Any, pooled: Tensor | None, begun: Tensor | None) -> tuple[Any, ...]:
        if begun is None:
            return None, *_Gradients.apply(ctx, pooled, *ctx.saved_tensors)
        if begun != 1 or torch.is_grad_enabled():
            raise NotImplementedError("The Winograd kernels differentiate one gradient, once.")
        return None, *vars(ctx).pop("finish")(0 if pooled is None else pooled)


class _Gradients(torch.autograd.Function):
    """Its derivative is a finite difference, with the ReLUs held so that it crosses no kink.

    The backward half waits for `_Twice`, where one pass also takes the head's share.
    """

    @staticmethod
    def forward(
        ctx: Any, source: Any, pooled: Tensor, flag: Tensor, *weights: Tensor
    ) -> tuple[Tensor, ...]:
        found = source.made.gradients(pooled, again=True)
        ctx.source = source
        ctx.save_for_backward(pooled, *found)
        return tuple(found)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *direction: Tensor) -> tuple[Tensor | None, ...]:
        base, (pooled, *before) = ctx.source.made, ctx.saved_tensors
        step, moved = ctx.source.nearby.along(direction)

        def finish(change: Tensor) -> list[Tensor]:
            after = moved.gradients(pooled + step * change)
            return [(new - old).div_(step) for new, old in zip(after, before, strict=True)]

        ctx.source.finish = finish
        return None, (moved.features - base.features) / step, torch.ones(()), *[None] * len(before)
