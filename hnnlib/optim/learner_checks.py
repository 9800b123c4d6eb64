"""What the curvature learner makes sure of when it is built."""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from hnnlib._utils.calling import FORMS, Caller
from hnnlib._utils.derivatives import Expansion
from hnnlib._utils.precision import true_float32
from hnnlib.optim import bilevel
from hnnlib.optim.bilevel import Criterion, Pass, Scope
from hnnlib.optim.cycle import Cycle

#: The validation batches that are searched for a second class.
BATCHES_SEARCHED = 100


def check_numbers(options: dict[str, Any]) -> None:
    """Raise ValueError for any of the learner's numerical keywords that is out of its range."""
    for name, value in options.items():
        if not isinstance(value, int | float):
            continue
        if name in ("every", "guard") and not value > 0:
            raise ValueError(f"{name} must be positive, not {value}.")
        if name in ("every", "steps") and value % 1:
            raise ValueError(f"{name} must be a whole number, not {value}.")
        if name != "guard" and not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and at least 0, not {value}.")


def first_batch(batches: Iterable[Any], unpack: Callable[[Any], tuple[Any, Any]]) -> Any:
    """The first validation batch as (x, y), with a warning if no second class is to be found."""
    cycle = Cycle(batches)
    _, y = first = unpack(next(cycle))
    classes: set[int] = set()
    while isinstance(y, Tensor) and not (y.is_floating_point() or y.is_meta):
        classes |= {label for label in y.unique().tolist() if label >= 0}
        if len(classes) > 1 or cycle.lap or cycle.position == BATCHES_SEARCHED:
            break
        _, y = unpack(next(cycle))
    if len(classes) == 1:
        warnings.warn(
            f"The validation batches that were read hold only one class, {min(classes)}, so c "
            "cannot learn to tell classes apart. Give val_batches every class, shuffled.",
            RuntimeWarning,
            stacklevel=4,
        )
    return first


def tried_pass(
    model: nn.Module, x: Any, y: Any, criterion: Criterion, val_criterion: Criterion, scope: Scope
) -> Pass:
    """A validation pass, once the model is seen to take x and to have a second derivative."""
    try:  # in evaluation mode, where lazy layers are built unharmed
        batch = bilevel.trace(Caller(model, val_criterion), x, scope, training=False)
    except Exception as error:
        error.add_note(f"CurvatureLearner gave the model a {type(x).__name__}. {FORMS}")
        raise
    params, c = bilevel.scoped_parameters(batch.module, scope), bilevel.find_head(model).c.flatten()
    # A training loss of its own may not take the validation set's targets.
    loss = bilevel.as_loss(batch, y, criterion if criterion is val_criterion else _square, params)
    try:
        with torch.enable_grad(), true_float32(c.device):
            expansion = Expansion(loss, params, c)
            expansion.hessian_product(expansion.gradient)
    except Exception as error:
        error.add_note(
            "CurvatureLearner takes two derivatives of criterion(model(x), y), through the head "
            'and, under scope="network", through every layer before it.'
        )
        raise
    return batch


def _square(output: Any, _: Any) -> Any:
    tensors = (leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor))
    return sum((tensor.abs().square().sum() for tensor in tensors), torch.zeros(()))
