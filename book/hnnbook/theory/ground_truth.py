"""dF/dc with no formula for it: refit a small HNN on either side of c, and take the difference."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from hnnlib._utils.derivatives import expand
from hnnlib.errors import DataError
from hnnlib.nn.geometry import clip_features
from hnnlib.nn.mlr import tangent_mlr_logits
from hnnlib.optim.hypergradients import Hypergradient, hypergradient
from hnnlib.optim.sharpness import sharpness_measure

WEIGHT_DECAY = 0.02
#: ρ of Eq. 128.
RADIUS = 0.05
#: The finite difference's step, as a share of c.
STEP = 1e-4
#: The gradient's norm at a minimum, and the most Newton steps that may be taken to reach it.
TOLERANCE, NEWTON_STEPS = 1e-12, 30
#: An eigenvalue below this is a symmetry's. Weight decay keeps the others well above it.
NULL = 1e-5


class NoSmoothMinimum(DataError):
    """Fitting ended on a kink or a saddle, where the minimum has no derivative in c."""


@dataclass(frozen=True)
class SmallHNN:
    """A float64 hyperbolic head, whose losses take the weights as `[one vector]`."""

    train: tuple[Tensor, Tensor]
    val: tuple[Tensor, Tensor]
    clip: float | None = None
    #: Put a square linear map in front. Rotations then leave the loss unchanged.
    linear: bool = False

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The weights as a matrix: a row for each shift, each normal, and the linear map's rows."""
        features = self.train[0].shape[1]
        return 2 * self.classes + features * self.linear, features

    @cached_property
    def classes(self) -> int:
        return int(torch.cat([self.train[1], self.val[1]]).max()) + 1

    def train_loss(self, params: list[Tensor], c: Tensor) -> Tensor:
        return self._loss(params[0], c, *self.train) + WEIGHT_DECAY / 2 * params[0].square().sum()

    def val_loss(self, params: list[Tensor], c: Tensor) -> Tensor:
        return self._loss(params[0], c, *self.val)

    def _loss(self, w: Tensor, c: Tensor, x: Tensor, y: Tensor) -> Tensor:
        shift, normal, linear = w.view(self.shape).tensor_split([self.classes, 2 * self.classes])
        u = x @ linear.T if self.linear else x
        u = u if self.clip is None else clip_features(u, self.clip)
        return F.cross_entropy(tangent_mlr_logits(u, shift, normal, c), y)

    def value_and_gradient(self, w: Tensor, c: float) -> tuple[float, Tensor]:
        w = w.detach().requires_grad_()
        loss = self.train_loss([w], w.new_tensor(c))
        return loss.item(), torch.autograd.grad(loss, w)[0]

    def hessian(self, w: Tensor, c: float) -> Tensor:
        here = expand(self.train_loss, [w], w.new_tensor(c))
        return torch.stack([here.hessian_product(row) for row in torch.eye(len(w)).to(w)])

    def descend(self, start: Tensor, c: float) -> Tensor:
        """Near a minimum, by BFGS."""

        def objective(w: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.value_and_gradient(torch.tensor(w), c)
            return value, gradient.numpy()

        return torch.tensor(minimize(objective, start.numpy(), jac=True, tol=1e-7).x)

    def fit(self, c: float, seed: int = 0) -> "Minimum":
        start = np.random.RandomState(seed).normal(0, 0.1, math.prod(self.shape))
        w = self.descend(torch.from_numpy(start), c)
        hessian = self.hessian(w, c)
        if not hessian.isfinite().all() or torch.linalg.eigvalsh(hessian)[0] < -NULL:
            raise NoSmoothMinimum(f"At c = {c:g}, fitting did not end at a minimum.")
        inverse = torch.linalg.pinv(hessian, atol=NULL, hermitian=True)
        return Minimum(self, c, _newton(self, w, c, inverse), hessian, inverse)


@dataclass(frozen=True)
class Minimum:
    model: SmallHNN
    c: float
    weights: Tensor
    hessian: Tensor
    inverse: Tensor

    @cached_property
    def eigenvalues(self) -> Tensor:
        """Ascending."""
        return torch.linalg.eigvalsh(self.hessian)

    @cached_property
    def perturbation(self) -> Tensor:
        """ε̂, along the top eigenvector. Its sign is fixed, so that every machine agrees."""
        top = torch.linalg.eigh(self.hessian).eigenvectors[:, -1]
        return RADIUS * top * top[top.abs().argmax()].sign()

    def objective(self, w: Tensor, c: float) -> Tensor:
        """The two parts of Eq. 130: validation loss and scope sharpness."""
        _, gradient = self.model.value_and_gradient(w + self.perturbation, c)
        validation = self.model.val_loss([w], w.new_tensor(c))
        return torch.stack([validation, sharpness_measure(gradient @ gradient)])

    @cached_property
    def slopes(self) -> Tensor:
        """The derivatives in c of both parts, by central differences of refitted minima."""
        low, high = (
            self.objective(_newton(self.model, self.weights, c, self.inverse), c)
            for c in (self.c * (1 - STEP), self.c * (1 + STEP))
        )
        return (high - low) / (2 * STEP * self.c)

    def estimate(self, **options: Any) -> Hypergradient:
        """`hypergradient` here. Unrolling and the series get a step size that is safe."""
        return hypergradient(
            self.model.train_loss,
            self.model.val_loss,
            [self.weights],
            self.c,
            perturbation=[self.perturbation],
            step_size=1 / float(self.eigenvalues[-1]),
            **options,
        )


def _newton(model: SmallHNN, w: Tensor, c: float, inverse: Tensor) -> Tensor:
    """The inverse only steers. What makes the answer right is that its gradient is zero."""
    for _ in range(NEWTON_STEPS):
        _, gradient = model.value_and_gradient(w, c)
        w = w - inverse @ gradient
        if gradient.norm() < TOLERANCE:
            return w
    raise NoSmoothMinimum(f"At c = {c:g}, Newton's method did not reach a zero gradient.")
