"""`mlr_logits`, forward and backward, against geoopt's `dist2plane` and HypLL's MLR."""

from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from hypll.manifolds.poincare_ball.math.linalg import poincare_hyperplane_dists
from torch import Tensor

from benchmarks.meters import peak_tensor_bytes, take_turns
from hnnlib import mlr_logits
from hnnlib.nn.geometry import stereographic

SHAPES = ((128, 100, 512), (256, 1000, 512))


def measure(shapes: tuple[tuple[int, int, int], ...] = SHAPES, rounds: int = 200) -> dict[str, Any]:
    return {"shapes": [_measure_shape(*shape, rounds) for shape in shapes]}


def _measure_shape(rows: int, classes: int, dim: int, rounds: int) -> dict[str, Any]:
    torch.manual_seed(0)
    x, shift, normal = (torch.randn(n, dim) / (2 * dim**0.5) for n in (rows, classes, classes))
    c, z, offsets = torch.tensor(1.0), normal.T.contiguous(), torch.randn(classes) / 10

    def geoopt(x: Tensor, shift: Tensor, normal: Tensor) -> Tensor:
        return 2 * stereographic.dist2plane(
            x[:, None], shift, normal, k=-c, signed=True, scaled=True
        )

    ours = _with_backward(lambda *inputs: mlr_logits(*inputs, c), x, shift, normal)
    hypll = _with_backward(lambda *inputs: poincare_hyperplane_dists(*inputs, c), x, z, offsets)
    seconds = take_turns({"hnnlib": ours, "hypll": hypll}, rounds)
    # geoopt is too slow for as many rounds. Its fastest one counts, which also skips its warm-up.
    slow = take_turns({"geoopt": _with_backward(geoopt, x, shift, normal)}, max(rounds // 60, 1))
    times = {name: median(values) for name, values in seconds.items()}
    return {
        "rows": rows,
        "classes": classes,
        "dim": dim,
        "seconds": times | {"geoopt": min(slow["geoopt"])},
        "peak_bytes": peak_tensor_bytes(ours),
    }


def _with_backward(logits: Callable[..., Tensor], *inputs: Tensor) -> Callable[[], object]:
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    return lambda: torch.autograd.grad(logits(*leaves).square().sum(), leaves)
