"""The diagnostics of how a model fails: attacks, unfamiliar images and confused classes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hnnlib.backbones.registry import frozen_name
from hnnlib.backbones.timm_networks import FrozenExtractor
from hnnlib.datasets.batches import fixed_sample, in_order, joined, seeded_generator
from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.images import USUAL, ImageFiles, list_images
from hnnlib.datasets.sources import SOURCES
from hnnlib.errors import DataError, SettingsError
from hnnlib.experiments.diagnostics.diagnostic import Diagnostic, Work, split_subset
from hnnlib.experiments.planning.plan import Plan
from hnnlib.experiments.planning.validation import nearest
from hnnlib.experiments.training.views import as_backbone_inputs, framed
from hnnlib.measure import attacks, ood
from hnnlib.objectives.base import Objective
from hnnlib.objectives.registry import find_objective

EPSILONS = (0.8 / 255, 1.6 / 255, 3.2 / 255)
ATTACK_SAMPLES = 1000
#: Fewer images are attacked through a frozen backbone, since such a run otherwise takes seconds.
FROZEN_ATTACK_SAMPLES = 250
OOD_SAMPLES = 10_000
NOISE_SAMPLES = 250
#: The weights of red, green and blue in a grey image.
_LUMA = (0.299, 0.587, 0.114)


class ImageDiagnostic(Diagnostic):
    """A diagnostic that needs the test images as pixels in [0, 1], even with a frozen backbone."""

    name: str

    def __init__(self, plan: Plan, objective: Objective, argument: str) -> None:
        super().__init__(plan, objective, argument)
        self.frozen = frozen_name(str(plan.settings.backbone))
        data = framed(plan.source.load(plan.request), plan) if self.frozen else self.task.data
        pixels = data.test.inputs
        if isinstance(pixels, Tensor) and pixels.is_floating_point() and not _in_unit_range(pixels):
            raise SettingsError(
                f"The diagnostic {self.name!r} needs pixels as uint8, or as floats in [0, 1], but "
                f"these run from {pixels.min():.3g} to {pixels.max():.3g}."
            )
        self.test_images = data.test

    @classmethod
    def check(cls, plan: Plan, argument: str) -> None:
        if not plan.source.is_images:
            raise SettingsError(
                f"The diagnostic {cls.name!r} needs images, but this data set holds vectors. "
                "The functions of hnnlib.measure.attacks and hnnlib.measure.ood take vectors too."
            )
        if find_objective(plan.settings.objective).episodic:
            raise SettingsError(
                f"The diagnostic {cls.name!r} needs a model that classifies single images, but "
                f"objective={plan.settings.objective!r} classifies within episodes."
            )


class Attacks(ImageDiagnostic):
    """The accuracy on test images under the FGSM and PGD attacks, at each of `EPSILONS`."""

    name = "attacks"

    def _target(self) -> tuple[nn.Module, Split]:
        """Return the whole model, from pixels to logits, and the images to attack."""
        model: nn.Module = self.objective.model
        if self.frozen:
            model = nn.Sequential(FrozenExtractor(self.frozen).to(self.task.device), model)
        count = FROZEN_ATTACK_SAMPLES if self.frozen else ATTACK_SAMPLES
        return model, fixed_sample(self.test_images, count)

    def piece_of_work(self, epochs: int) -> Work:
        model, sample = self._target()
        x, y = self.batches_of(sample)[0]
        gradients = len(EPSILONS) * (attacks.PGD_STEPS + 2)
        return lambda: attacks.fgsm(model, x, y, EPSILONS[0]), gradients * len(sample) / len(x)

    def measure(self) -> dict[str, Any]:
        model, sample = self._target()
        batches = self.batches_of(sample)

        def accuracy(attack: Any, epsilon: float) -> float:
            return attacks.robust_accuracy(model, batches, epsilon, attack=attack)

        return {
            "epsilons": EPSILONS,
            "clean": accuracy(attacks.fgsm, 0.0),
            "fgsm": [accuracy(attacks.fgsm, epsilon) for epsilon in EPSILONS],
            "pgd": [accuracy(attacks.pgd, epsilon) for epsilon in EPSILONS],
            "subset": split_subset("test", sample),
        }


class OutOfDistribution(ImageDiagnostic):
    """How well the logits tell the test images from those of another data set or a folder."""

    name = "ood"

    def __init__(self, plan: Plan, objective: Objective, argument: str) -> None:
        super().__init__(plan, objective, argument)
        channels, height, width = self.test_images.inputs.shape[1:]
        if argument in SOURCES:
            images = fixed_sample(SOURCES[argument].load(plan.request).test, OOD_SAMPLES)
        elif argument:
            images = _folder_sample(argument, max(height, width))
        else:
            images = _noise(channels, height, width)
        origin = "test" if argument in SOURCES else "folder" if argument else "noise"
        self.unknown_subset = split_subset(origin, images)
        if isinstance(images.inputs, ImageFiles):
            own = getattr(self.test_images.inputs, "framing", USUAL)
            images.inputs.framing = replace(USUAL, levels=own.levels)
            images.inputs.check()
        data = framed(Data(train=images, val=None, test=images, classes=()), plan)
        images = _reshaped(data.test, channels, height, width)
        data = replace(data, train=images, test=images)
        self.unknown = as_backbone_inputs(data, plan, self.task.device).test

    @classmethod
    def check(cls, plan: Plan, argument: str) -> None:
        super().check(plan, argument)
        own = plan.settings.dataset
        others = [name for name, source in SOURCES.items() if source.is_images and name != own]
        # A missing folder is not refused here, since its result may already be in the record.
        is_path = argument.strip() and (
            _folder(argument).exists() or Path(argument).name != argument
        )
        if argument not in others and (argument in SOURCES or not is_path):
            raise SettingsError(
                f"'ood:{argument}' must name a folder of images, or an image data set other than "
                f"the run's own. {nearest(argument, others)}"
            )

    @classmethod
    def is_stale(cls, result: dict[str, Any], argument: str) -> bool:
        if argument in SOURCES or not _folder(argument).is_dir():
            return False
        return result.get("unknown_subset") != split_subset("folder", _folder_sample(argument, 1))

    @torch.no_grad()
    def measure(self) -> dict[str, Any]:
        model, known = self.objective.model, fixed_sample(self.task.data.test, OOD_SAMPLES)
        logits = [
            torch.cat([model(x) for x, _ in in_order(split, self.task.device)])
            for split in (known, self.unknown)
        ]
        result: dict[str, Any] = {}
        for name, score in (("softmax", ood.softmax_score), ("energy", ood.energy_score)):
            summary = ood.detection_benchmark(score(logits[0]), score(logits[1]), seed=self.seed)
            result[name] = summary.mean._asdict() | {"std": summary.std._asdict()}
        return result | {
            "per_draw": {"known": summary.known, "unknown": summary.unknown},
            "subset": split_subset("test", known),
            "unknown_subset": self.unknown_subset,
        }


class NoiseDetection(OutOfDistribution):
    """Out-of-distribution detection against uniform noise, which needs no second data set."""

    name = "ood_noise"

    @classmethod
    def check(cls, plan: Plan, argument: str) -> None:
        super(OutOfDistribution, cls).check(plan, argument)

    @classmethod
    def is_stale(cls, result: dict[str, Any], argument: str) -> bool:
        return False


def _noise(*shape: int) -> Split:
    generator = seeded_generator("noise")
    pixels = torch.randint(256, (NOISE_SAMPLES, *shape), generator=generator, dtype=torch.uint8)
    return Split(pixels, torch.zeros(NOISE_SAMPLES, dtype=torch.long))


def _in_unit_range(pixels: Tensor) -> bool:
    return bool(pixels.min() >= 0 and pixels.max() <= 1)


def _folder(argument: str) -> Path:
    return Path(argument).expanduser()


def _folder_sample(argument: str, size: int) -> Split:
    paths = list_images(_folder(argument))
    if not paths:
        raise DataError(f"'ood:{argument}' names a folder that holds no images.")
    unlabelled = Split(ImageFiles(paths, size), torch.zeros(len(paths), dtype=torch.long))
    return fixed_sample(unlabelled, OOD_SAMPLES)


def _reshaped(images: Split, channels: int, height: int, width: int) -> Split:
    """Return the images resized, and made grey or RGB, to match the run's own."""
    if tuple(images.inputs.shape[1:]) == (channels, height, width):
        return images
    if channels not in (1, 3):
        raise SettingsError(f"'ood' needs grey or RGB images, but these have {channels} channels.")

    def convert(x: Tensor) -> Tensor:
        if x.shape[1] == 3 and channels == 1:
            x = (x * torch.tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        x = F.interpolate(x, (height, width), mode="bilinear", antialias=True)
        return (255 * x).round().clamp(0, 255).byte().expand(-1, channels, -1, -1)

    batches = in_order(images, torch.device("cpu"))
    return Split(torch.cat([convert(x) for x, _ in batches]), images.labels)


class Confusions(Diagnostic):
    """The non-zero entries of the test set's confusion matrix.

    The whole matrix could be very large, but these entries never outnumber the samples.
    """

    @classmethod
    def check(cls, plan: Plan, argument: str) -> None:
        if find_objective(plan.settings.objective).episodic:
            raise SettingsError("'confusions' needs fixed classes, but each episode draws its own.")

    @torch.no_grad()
    def measure(self) -> dict[str, Any]:
        model, test = self.objective.model, self.task.data.test
        batches = in_order(test, self.task.device)
        predicted = joined((model(x).argmax(1) for x, _ in batches), len(test))
        pairs = torch.stack([test.labels.cpu(), predicted.cpu()])
        (true, taken), counts = pairs.unique(dim=1, return_counts=True)
        entries = {"true": true, "predicted": taken, "counts": counts}
        return entries | {"subset": split_subset("test", test)}
