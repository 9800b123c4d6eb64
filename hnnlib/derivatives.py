"""First and second derivatives of a loss f(params, c), as flat vectors."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Loss = Callable[[list[Tensor], Tensor], Tensor]


def flatten(tensors: Sequence[Tensor], like: Tensor) -> Tensor:
    """One vector, which is empty and of the type of `like` when there are no tensors."""
    return torch.cat([t.reshape(-1) for t in tensors]) if tensors else like.new_zeros(0)


def unflatten(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = vector.split([t.numel() for t in like]) if like else ()
    return [part.view(t.shape).to(t.dtype) for part, t in zip(parts, like, strict=True)]


class Expansion:
    """A loss at one point, with the graph kept for Hessian products.

    It works on detached copies, so the caller's tensors and their `.grad` are never touched.
    """

    def __init__(
        self,
        loss: Loss,
        params: Sequence[Tensor],
        c: Tensor,
        *,
        offset: Tensor | None = None,
        second_order: bool = True,
    ) -> None:
        if offset is not None:
            params = [p + step for p, step in zip(params, unflatten(offset, params), strict=True)]
        self.params = [p.detach().requires_grad_() for p in params]
        self.c = c.detach().requires_grad_()
        self.value = loss(self.params, self.c)
        if self.value.numel() != 1:
            raise ValueError(f"A loss must be a scalar, not of shape {tuple(self.value.shape)}.")
        *self._gradients, self.slope = _grad(
            [self.value], [*self.params, self.c], None, second_order
        )
        #: ∂f/∂w. `slope` is ∂f/∂c.
        self.gradient = flatten([g.detach() for g in self._gradients], c)

    def hessian_product(self, vector: Tensor) -> Tensor:
        """∂²f/∂w² · vector."""
        weights = unflatten(vector, self.params)
        return flatten(_grad(self._gradients, self.params, weights), self.c)

    def gradient_slopes(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """The derivatives of ⟨∂f/∂w, vector⟩ in w and in c."""
        weights = unflatten(vector, self.params)
        *in_w, in_c = _grad(self._gradients, [*self.params, self.c], weights)
        return flatten(in_w, self.c), in_c

    def mixed(self) -> Tensor:
        """∂²f/∂c∂w, with one row for each entry of c."""
        rows = [_grad([slope], self.params, None) for slope in self.slope.flatten()]
        return torch.stack([flatten(row, self.c) for row in rows])


def _grad(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor] | None,
    create_graph: bool = False,
) -> Sequence[Tensor]:
    """autograd.grad, with zeros wherever an output is constant or an input unused."""
    live = [i for i, output in enumerate(outputs) if output.requires_grad]
    if not live or not inputs:
        return [torch.zeros_like(tensor) for tensor in inputs]
    return torch.autograd.grad(
        [outputs[i] for i in live],
        inputs,
        None if weights is None else [weights[i] for i in live],
        retain_graph=True,
        create_graph=create_graph,
        materialize_grads=True,
    )
