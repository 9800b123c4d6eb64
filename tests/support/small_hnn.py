"""A float64 HNN small enough for dense Hessians and Newton's method."""

import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch.func import functional_call

from hnnlib import HyperbolicHead

WEIGHT_DECAY = 0.02


class SmallHNN:
    """Its losses take the weights as one vector. With `dim`, rotations make H singular."""

    def __init__(self, clip, dim):
        torch.manual_seed(0)
        self.head = HyperbolicHead(3, 3, dim=dim, clip=clip, shift_scale=1.0).double()
        self.shapes = {name: p.shape for name, p in self.head.named_parameters()}
        self.start = torch.cat([p.detach().flatten() for p in self.head.parameters()])
        self.y = torch.arange(90) % 3
        self.x = (0.5 * torch.randn(90, 3) + 0.6 * torch.eye(3)[self.y]).double()

    def _loss(self, w, c, rows):
        parts = w.split([shape.numel() for shape in self.shapes.values()])
        state = {
            name: part.view(self.shapes[name])
            for name, part in zip(self.shapes, parts, strict=True)
        }
        logits = functional_call(self.head, state | {"c": c}, (self.x[rows],))
        return F.cross_entropy(logits, self.y[rows])

    def train(self, params, c):
        return self._loss(params[0], c, slice(60)) + WEIGHT_DECAY / 2 * params[0].square().sum()

    def val(self, params, c):
        return self._loss(params[0], c, slice(60, None))

    def gradient(self, w, c, loss=None):
        return torch.autograd.functional.jacobian(lambda w: (loss or self.train)([w], c), w)

    def hessian(self, w, c):
        return torch.autograd.functional.hessian(lambda w: self.train([w], c), w)

    def fit(self, c):
        def value_and_gradient(w):
            w = torch.from_numpy(w)
            return float(self.train([w], c)), self.gradient(w, c).numpy()

        rough = minimize(value_and_gradient, self.start.numpy(), jac=True, options={"gtol": 1e-7})
        return self.polish(torch.from_numpy(rough.x), c)

    def polish(self, w, c):
        """Newton's method from near a minimum. It never moves along a symmetry."""
        inverse = torch.linalg.pinv(self.hessian(w, c), atol=1e-3, hermitian=True)
        for _ in range(8):
            w = w - inverse @ self.gradient(w, c)
        assert self.gradient(w, c).norm() < 1e-11
        return w
