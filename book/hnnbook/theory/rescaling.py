"""A change of curvature is a change of units."""

import copy
import math

import torch

from hnnlib.nn.head import HyperbolicHead


@torch.no_grad()
def at_curvature(head: HyperbolicHead, c: float) -> HyperbolicHead:
    """A copy of `head` that has curvature c and the same logits.

    Every length is multiplied by √(head.c/c), the clipping radius included, and the normals are
    divided by it. So √c·clip stays as it was.
    """
    if head.projection is None or head.c.ndim:
        raise ValueError("The head needs one ball, and a projection to rescale its features.")
    if not (head.c > 0 and 0 < c < math.inf):
        raise ValueError(f"Both curvatures must be positive, not {float(head.c)} and {c}.")
    scale, twin = math.sqrt(head.c / c), copy.deepcopy(head)
    assert twin.projection is not None
    for length in (twin.projection.weight, twin.projection.bias, twin.shift, twin.clip):
        if length is not None:
            length.mul_(scale)
    twin.normal.div_(scale)
    twin.c.fill_(c)
    return twin
