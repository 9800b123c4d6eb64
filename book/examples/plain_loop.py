"""The least that it takes to learn c: two more lines in an ordinary loop."""

from collections.abc import Callable, Iterable

from torch import Tensor, nn
from torch.optim import Optimizer

import hnnlib


def fit(
    model: nn.Module,
    criterion: Callable[[Tensor, Tensor], Tensor],
    optimizer: Optimizer,
    batches: Iterable[tuple[Tensor, Tensor]],
    val_batches: Iterable[tuple[Tensor, Tensor]],
) -> dict[str, Tensor]:
    learner = hnnlib.CurvatureLearner(model, criterion, val_batches, optimizer)
    for x, y in batches:
        optimizer.zero_grad()
        criterion(model(x), y).backward()
        optimizer.step()
        learner.step(x, y)
    return learner.curvatures
