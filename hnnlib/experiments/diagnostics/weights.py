"""The diagnostics of the loss around the trained weights: its sharpness and its Hessian.

The loss is the cross-entropy on a fixed sample of the training set.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hnnlib.datasets.batches import fixed_sample
from hnnlib.experiments.diagnostics.diagnostic import (
    Batches,
    Diagnostic,
    Work,
    subset,
)
from hnnlib.measure import hessian, landscape
from hnnlib.measure.loss_probe import LossProbe

RADII = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
GRID_POINTS = 21
EIGENVALUES = 50
TRACE_PROBES = 64


class LossDiagnostic(Diagnostic):
    """A diagnostic that calls a function of `hnnlib.measure` on the training loss."""

    #: The number of training samples. It is small because they are read hundreds of times.
    samples = 512
    #: The rough cost, for `dry_run`: either in forward passes or in Hessian-vector products.
    passes: float = 0
    products = 0

    def piece_of_work(self, epochs: int) -> Work:
        batches = self.training_batches(self.samples)
        probe = self.apply(LossProbe, batches=batches[:1])
        share = len(batches[0][1]) / sum(len(labels) for _, labels in batches)
        if not self.products:
            return probe.value, self.passes / share
        product = partial(probe.hessian_product, probe.random_vector())
        product()  # the first one also takes the gradient
        return product, self.products / share

    def measure(self) -> dict[str, Any]:
        self.batches = self.training_batches(self.samples)
        weights = sum(p.numel() for p in self.objective.model.parameters())
        return self.describe_loss() | {"weights": weights, "subset": subset("train", self.batches)}

    @abstractmethod
    def describe_loss(self) -> dict[str, Any]: ...

    def apply(
        self,
        method: Callable[..., Any],
        *arguments: Any,
        score: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy,
        batches: Batches | None = None,
        **options: Any,
    ) -> Any:
        """Call a function of `hessian` or `landscape`, with `score(logits, labels)` as its loss."""
        model = self.objective.model
        return method(
            lambda batch: score(model(batch[0]), batch[1]),
            model.parameters(),
            *arguments,
            batches=batches or self.batches,
            model=model,
            seed=self.seed,
            **options,
        )


class Sharpness(LossDiagnostic):
    """The rise in the loss up and down its gradient (Eq. 69), at each of `RADII`."""

    samples, passes = 1024, 2 * len(RADII) + 6

    def describe_loss(self) -> dict[str, Any]:
        radii = [*(-radius for radius in reversed(RADII)), 0.0, *RADII]
        return {"radii": radii, "sharpness": self.apply(landscape.sharpness_curve, radii)}


class Profile(LossDiagnostic):
    """The loss and the test accuracy along a random direction, as in the paper's Figure 1."""

    samples = 1024

    def piece_of_work(self, epochs: int) -> Work:
        data = self.task.data
        train, test = (min(len(split), self.samples) for split in (data.train, data.test))
        self.passes = (GRID_POINTS + 2) * (1 + test / train)
        return super().piece_of_work(epochs)

    def describe_loss(self) -> dict[str, Any]:
        fractions = torch.linspace(0, 1, GRID_POINTS, dtype=torch.float64)
        scan = landscape.perturbation_profile
        result = {"fractions": fractions, "loss": self.apply(scan, fractions)}
        if self.objective.episodic:  # its test samples can be scored only within episodes
            return result | {"test_accuracy": None, "test_subset": None}
        test = self.batches_of(fixed_sample(self.task.data.test, self.samples))
        accuracy = self.apply(scan, fractions, score=_accuracy, batches=test)
        return result | {"test_accuracy": accuracy, "test_subset": subset("test", test)}


class Surface(LossDiagnostic):
    """The loss on a grid in a random plane."""

    passes = GRID_POINTS**2

    def describe_loss(self) -> dict[str, Any]:
        half = GRID_POINTS // 2
        offsets = [step / half for step in range(-half, half + 1)]
        return {"offsets": offsets, "loss": self.apply(landscape.loss_surface, offsets)}


class Spectrum(LossDiagnostic):
    """The Hessian's largest eigenvalues, by Lanczos iteration."""

    products = 260  # about 170 if the eigenvalues fall quickly, and 380 if they lie close together

    def describe_loss(self) -> dict[str, Any]:
        return {"eigenvalues": self.apply(hessian.top_eigenvalues, self.task.limited(EIGENVALUES))}


class SmallSpectrum(Spectrum):
    """The same eigenvalues as `Spectrum`, on a quarter of the samples."""

    samples = 128


class PowerSpectrum(LossDiagnostic):
    """The Hessian's eigenvalues of largest magnitude, by power iteration as in the paper."""

    products = 25 * EIGENVALUES

    def describe_loss(self) -> dict[str, Any]:
        return {
            "eigenvalues": self.apply(hessian.power_eigenvalues, self.task.limited(EIGENVALUES))
        }


class Trace(LossDiagnostic):
    """The Hessian's trace."""

    products = TRACE_PROBES

    def describe_loss(self) -> dict[str, Any]:
        trace = self.apply(hessian.hessian_trace, probes=TRACE_PROBES)
        return {"trace": trace.value, "standard_error": trace.standard_error}


class Density(LossDiagnostic):
    """The distribution of all the Hessian's eigenvalues."""

    products = 256

    def describe_loss(self) -> dict[str, Any]:
        density = self.apply(hessian.spectral_density)
        return {"nodes": density.nodes, "masses": density.weights}


def _accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return 100 * (logits.argmax(1) == labels).float().mean()
