"""`mlr_logits`, forward and backward, against geoopt's `dist2plane` and HypLL's MLR."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from hypll.manifolds.poincare_ball.math.linalg import poincare_hyperplane_dists
from torch import Tensor

from hnnbook.meters import peak_tensor_bytes, take_turns
from hnnlib import mlr_logits
from hnnlib.nn.geometry import stereographic

Shape = tuple[int, int, int]

#: Rows, classes and dimension.
SHAPES = ((128, 100, 512), (256, 1000, 512))


def measure(
    shapes: tuple[Shape, ...] = SHAPES, rounds: int = 200, backend: str = "inductor"
) -> dict[str, Any]:
    return {
        "shapes": [_measure_shape(*shape, rounds, backend) for shape in shapes],
        "tenfold": [_measure_tenfold(*shape, max(rounds // 5, 1)) for shape in shapes],
    }


def _measure_shape(rows: int, classes: int, dim: int, rounds: int, backend: str) -> dict[str, Any]:
    x, shift, normal = _operands(rows, classes, dim)
    c, z, offsets = torch.tensor(1.0), normal.T.contiguous(), torch.randn(classes) / 10

    def geoopt(x: Tensor, shift: Tensor, normal: Tensor) -> Tensor:
        return 2 * stereographic.dist2plane(
            x[:, None], shift, normal, k=-c, signed=True, scaled=True
        )

    sides = {
        "hnnlib": (partial(mlr_logits, c=c), x, shift, normal),
        "hypll": (partial(poincare_hyperplane_dists, c=c), x, z, offsets),
        # The matrix products alone, which neither can beat.
        "linear": (F.linear, x, normal),
    }
    torch.compiler.reset()
    for name in ("hnnlib", "hypll"):
        logits, *inputs = sides[name]
        compiled = torch.compile(logits, fullgraph=True, dynamic=False, backend=backend)
        sides[f"{name}_compiled"] = (compiled, *inputs)
    calls = {name: _with_backward(*side) for name, side in sides.items()}
    take_turns(calls, 2)  # compiles
    seconds = take_turns(calls, rounds)
    # geoopt is too slow for as many rounds. Its fastest one counts, which also skips its warm-up.
    slow = take_turns({"geoopt": _with_backward(geoopt, x, shift, normal)}, max(rounds // 60, 1))
    times = {name: median(values) for name, values in seconds.items()}
    return {
        "rows": rows,
        "classes": classes,
        "dim": dim,
        "seconds": times | {"geoopt": min(slow["geoopt"])},
        "peak_bytes": peak_tensor_bytes(calls["hnnlib"]),
    }


def _measure_tenfold(rows: int, classes: int, dim: int, rounds: int) -> dict[str, Any]:
    """Eager time and memory, with `classes` and with ten times as many."""
    logits = partial(mlr_logits, c=torch.tensor(1.0))
    counts = {"few": classes, "many": 10 * classes}
    calls = {name: _with_backward(logits, *_operands(rows, n, dim)) for name, n in counts.items()}
    return {
        "rows": rows,
        "classes": counts,
        "dim": dim,
        "seconds": {name: median(values) for name, values in take_turns(calls, rounds).items()},
        "peak_bytes": {name: peak_tensor_bytes(call) for name, call in calls.items()},
    }


def _operands(rows: int, classes: int, dim: int) -> list[Tensor]:
    torch.manual_seed(0)
    return [torch.randn(n, dim) / (2 * dim**0.5) for n in (rows, classes, classes)]


def _with_backward(logits: Callable[..., Tensor], *inputs: Tensor) -> Callable[[], object]:
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    return lambda: torch.autograd.grad(logits(*leaves).square().sum(), leaves)
