"""The shape of the training set's cross-entropy around the trained weights."""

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
    #: Hundreds of passes are made over these, so they are few.
    samples = 512
    #: About how many forward passes it takes over them, or else how many Hessian products.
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
        """Call a function of `hessian` or `landscape` on the model's `score`."""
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
    samples, passes = 1024, 2 * len(RADII) + 6

    def describe_loss(self) -> dict[str, Any]:
        radii = [*(-radius for radius in reversed(RADII)), 0.0, *RADII]
        return {"radii": radii, "sharpness": self.apply(landscape.sharpness_curve, radii)}


class Profile(LossDiagnostic):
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
    passes = GRID_POINTS**2

    def describe_loss(self) -> dict[str, Any]:
        half = GRID_POINTS // 2
        offsets = [step / half for step in range(-half, half + 1)]
        return {"offsets": offsets, "loss": self.apply(landscape.loss_surface, offsets)}


class Spectrum(LossDiagnostic):
    products = 260  # from about 170 for a spectrum that decays, to 380 for a crowded one

    def describe_loss(self) -> dict[str, Any]:
        return {"eigenvalues": self.apply(hessian.top_eigenvalues, self.task.limited(EIGENVALUES))}


class SmallSpectrum(Spectrum):
    samples = 128


class PowerSpectrum(LossDiagnostic):
    products = 25 * EIGENVALUES

    def describe_loss(self) -> dict[str, Any]:
        return {
            "eigenvalues": self.apply(hessian.power_eigenvalues, self.task.limited(EIGENVALUES))
        }


class Trace(LossDiagnostic):
    products = TRACE_PROBES

    def describe_loss(self) -> dict[str, Any]:
        trace = self.apply(hessian.hessian_trace, probes=TRACE_PROBES)
        return {"trace": trace.value, "standard_error": trace.standard_error}


class Density(LossDiagnostic):
    products = 256

    def describe_loss(self) -> dict[str, Any]:
        density = self.apply(hessian.spectral_density)
        return {"nodes": density.nodes, "masses": density.weights}


def _accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return 100 * (logits.argmax(1) == labels).float().mean()
