"""A loss as a repeatable function of one flat vector of weights.

`hessian` and `landscape` are built on it. Using it changes nothing in the model.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from hnnlib._utils.derivatives import as_real, or_zeros, require_second_derivatives, unflatten
from hnnlib._utils.kernels import twice_differentiable
from hnnlib._utils.model_state import own_tensor, preserved
from hnnlib._utils.precision import true_float32
from hnnlib.errors import DataError, SettingsError

LossFunction = Callable[..., Tensor]

#: An iterator can be read only once, so its batches are kept in memory. This stops an endless one.
MAX_HELD_BATCHES = 4096


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators, on the CPU and on `device`, for this block alone."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


class LossProbe:
    """The mean loss L over all batches, with its gradient and its Hessian-vector products.

    Each batch is weighted by its size. With no `batches`, L is `loss_fn()`. The weights w are those
    `params` that require a gradient, joined into one vector. Every pass over the batches starts
    from the same seed and buffers, so dropout and shuffling repeat. Only one batch's graph is held
    at a time.

    >>> w = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> probe = LossProbe(lambda: (w**3).sum(), [w])
    >>> probe.loss, probe.gradient(), probe.hessian_product(torch.ones(2))
    (9.0, tensor([ 3., 12.]), tensor([ 6., 12.]))
    """

    def __init__(
        self,
        loss_fn: LossFunction,
        params: Iterable[Tensor],
        batches: Iterable[Any] | None = None,
        model: nn.Module | None = None,
        seed: int = 0,
    ) -> None:
        tensors = map(own_tensor, [params] if isinstance(params, Tensor) else params)
        self.params = list({id(p): p for p in tensors if p.requires_grad}.values())
        if not self.params:
            raise SettingsError("None of `params` requires a gradient: there is nothing to vary.")
        self.device = self.params[0].device
        double = any(p.dtype.to_real() == torch.float64 for p in self.params)
        self.dtype = torch.float64 if double else torch.float32
        self._loss_fn = loss_fn if batches is not None else lambda _: loss_fn()
        self._batches = [None] if batches is None else _repeatable(batches)
        self._model, self._seed = model, seed
        self._generator = torch.Generator().manual_seed(seed)
        self._kept_gradient: Tensor | None = None
        self._reached_params = False

        if any(map(is_lazy, self.params)):
            self.value()  # a forward pass creates the lazy parameters that it uses
            self.params = [p for p in self.params if not is_lazy(p)]
        self.size = sum(as_real(p).numel() for p in self.params)
        self.loss = self.value()
        if not math.isfinite(self.loss):
            raise DataError(f"The loss is {self.loss} at the given weights.")
        again = self.value()
        if not math.isclose(self.loss, again, rel_tol=1e-5, abs_tol=1e-9):
            raise DataError(
                f"The loss changed between two passes, from {self.loss:.8g} to {again:.8g}. Pass "
                "`list(batches)`, and draw any noise in the loss from torch's global generator."
            )

    def value(self) -> float:
        """Return L at the current weights."""
        # Gradients stay on: a loss may differentiate inside, as meta-learning does.
        return float(self._mean(lambda loss: loss.detach().cpu().double()))

    def gradient(self) -> Tensor:
        return self._checked(self._mean(self._loss_gradient), "gradient")

    def hessian_product(self, vector: Tensor) -> Tensor:
        """Return ∇²L·vector. The rows of a matrix share each batch's forward pass and gradient."""
        rows = vector.to(self.device, self.dtype).reshape(-1, self.size)

        def differentiable_gradient(loss: Tensor) -> Tensor:
            require_second_derivatives(loss)
            return self._loss_gradient(loss, create_graph=True)

        def products(gradient: Tensor) -> Tensor:
            return torch.stack([self._grad(gradient @ row, retain_graph=True) for row in rows])

        if isinstance(self._batches, list | tuple) and len(self._batches) == 1:
            if self._kept_gradient is None:  # one batch's graph can serve every product
                self._kept_gradient = self._mean(differentiable_gradient)
            with torch.enable_grad(), true_float32(self.device):
                found = products(self._kept_gradient)
        else:
            found = self._mean(lambda loss: products(differentiable_gradient(loss)))
        return self._checked(found.view(vector.shape), "Hessian")

    def weights(self) -> Tensor:
        return self.flatten(p.detach() for p in self.params)

    def random_vector(self) -> Tensor:
        """Return the next standard normal vector, which depends only on the seed and size."""
        return torch.randn(self.size, generator=self._generator).to(self.device, self.dtype)

    def flatten(self, tensors: Iterable[Tensor]) -> Tensor:
        return torch.cat([as_real(t).reshape(-1).to(self.dtype) for t in tensors])

    @contextmanager
    def moved(self, offset: Tensor) -> Iterator[None]:
        """Add `offset` to the weights within the block, and restore them exactly afterwards."""
        saved = [p.detach().clone() for p in self.params]
        try:
            for p, piece in zip(self.params, unflatten(offset, self.params), strict=True):
                p.data.add_(piece)  # through .data, so that a caller's graph stays valid
            yield
        finally:
            for p, value in zip(self.params, saved, strict=True):
                p.data.copy_(value)

    def _mean(self, of_loss: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the mean of `of_loss(batch's loss)` over the batches, weighted by size."""
        total: Any = 0
        examples = 0
        with (
            seeded(self._seed, self.device),
            preserved(self._model),
            torch.enable_grad(),
            twice_differentiable(),
            true_float32(self.device),
        ):
            for batch in self._batches:
                size = _batch_size(batch)
                if size != 0:
                    total = total + (size or 1) * of_loss(_scalar(self._loss_fn(batch)))
                    examples += size or 1
            if not examples:
                raise DataError("`batches` is empty, or can be read only once.")
            return total / examples

    def _loss_gradient(self, loss: Tensor, **options: bool) -> Tensor:
        if not loss.requires_grad:
            raise SettingsError("The loss has no gradient: `loss_fn` must not detach its result.")
        return self._grad(loss, **options)

    def _grad(self, scalar: Tensor, **options: Any) -> Tensor:
        if not scalar.requires_grad:  # the gradient of a loss that is linear in every weight
            return torch.zeros(self.size, device=self.device, dtype=self.dtype)
        grads = torch.autograd.grad(scalar, self.params, allow_unused=True, **options)
        self._reached_params |= any(grad is not None for grad in grads)
        return self.flatten(or_zeros(grads, self.params))

    def _checked(self, vector: Tensor, name: str) -> Tensor:
        if not self._reached_params:
            raise SettingsError("The loss depends on none of `params`. Are they another model's?")
        if not vector.isfinite().all():
            raise DataError(f"The {name} of the loss is not finite at these weights.")
        return vector


def _repeatable(batches: Iterable[Any]) -> Iterable[Any]:
    if not isinstance(batches, Iterator):
        return batches
    held = list(islice(batches, MAX_HELD_BATCHES + 1))
    if len(held) > MAX_HELD_BATCHES:
        raise DataError(
            f"`batches` is a one-shot iterator of more than {MAX_HELD_BATCHES} batches. They are "
            "read many times, so pass a list or a DataLoader."
        )
    return held


def _batch_size(batch: Any) -> int | None:
    """Return the length of the first array in `batch`, or None if it holds no array."""
    if isinstance(batch, Sized) and hasattr(batch, "ndim"):
        return len(batch) if batch.ndim else None
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif dataclasses.is_dataclass(batch):
        batch = [getattr(batch, field.name) for field in dataclasses.fields(batch)]
    if not isinstance(batch, list | tuple):
        return None
    return next((size for size in map(_batch_size, batch) if size is not None), None)


def _scalar(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise SettingsError(f"`loss_fn` must return a tensor of one number, but gave {found}.")
    return loss.reshape(())


def require_count(minimum: int = 1, /, **counts: int) -> None:
    """Raise SettingsError unless each of `counts` is an integer of at least `minimum`."""
    for name, count in counts.items():
        if not hasattr(count, "__index__") or count < minimum:
            raise SettingsError(
                f"`{name}` must be an integer of at least {minimum}, not {count!r}."
            )
