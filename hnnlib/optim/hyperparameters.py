"""The buffers that the curvature learner sets in a model."""

import torch
from torch import Tensor, nn

from hnnlib.nn.layers import ToBall, curved_modules
from hnnlib.optim import bilevel

#: A few steps near the boundary do lasting damage, so a start beyond the first reach is moved to
#: the second. The clipped head's usual c = r = 1 stays, if its slope can be held.
SAFE_START, RESTART_REACH = 1.05, 0.3


class Hyperparameters:
    """c, and then the clipping radius if it is learned, as one vector. The heads' gains follow."""

    def __init__(self, model: nn.Module, learn_clip: bool, steady: bool) -> None:
        self.model, self.learn_clip, self.steady = model, learn_clip, steady
        self.head = bilevel.find_head(model)
        if learn_clip and self.head.clip is None:
            raise ValueError("learn_clip needs a clipped head, but this one has clip=None.")
        layers = model.modules() if steady and bilevel.can_steady(self.head) else ()
        #: The heads whose gain follows c.
        self.steadied = list(filter(bilevel.can_steady, layers))

    def read(self) -> Tensor:
        clip = [self.head.clip.view(1)] if self.learn_clip and self.head.clip is not None else []
        return torch.cat([self.head.c.flatten(), *clip])

    def write(self, values: Tensor) -> None:
        for module in curved_modules(self.model):
            module.c.copy_(values[: self.head.c.numel()].view_as(self.head.c))
            if self.learn_clip and isinstance(module, ToBall) and module.clip is not None:
                module.clip.copy_(values[-1])

    def set_gains(self, radius: Tensor) -> None:
        for head in self.steadied:
            gain = head.steady_gain(head.c * radius.to(head.c) ** 2)
            head.gain.copy_(gain.where(gain.isfinite(), head.gain))

    def leave_the_boundary(self, radius: Tensor) -> None:
        values = in_float64(self.read())
        c = values[: len(radius)]
        limit = RESTART_REACH if self.steady and not self.steadied else SAFE_START
        c.copy_(torch.where(c.sqrt() * radius > limit, (RESTART_REACH / radius) ** 2, c))
        self.write(values)


def in_float64(tensor: Tensor) -> Tensor:
    """On its own device, unless that lacks the type."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()
