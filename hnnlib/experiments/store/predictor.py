"""What `hnnlib.load` returns."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hnnlib._utils.model_state import device_of
from hnnlib.backbones.classifier import Classifier
from hnnlib.errors import DataError, SettingsError
from hnnlib.experiments.store.model_inputs import InputForm
from hnnlib.nn.layers import curved_modules


@dataclass(frozen=True, eq=False)
class Predictor:
    """A trained model, with the names of its classes.

    Its methods take one sample or many: image paths, a folder, PIL images, arrays, tensors, or a
    table with the model's feature columns. Each gives one result for each sample, in order.
    """

    #: Float inputs of shape `(N, *input_shape)`, with pixels in [0, 1] → logits.
    model: nn.Module = field(repr=False)
    classes: tuple[str, ...]
    settings: dict[str, Any] = field(repr=False)
    _inputs: InputForm = field(repr=False)
    _needs_support: bool = field(repr=False)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._inputs.shape

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self._inputs.feature_names

    @property
    def c(self) -> Tensor:
        """The trained curvature is −c. It has an entry for each of several balls."""
        curved = curved_modules(self.model)
        return curved[0].c.cpu().clone() if curved else torch.zeros(())

    def predict(self, inputs: Any) -> list[str]:
        """Each sample's most likely class."""
        return [self.classes[index] for index in self.predict_proba(inputs).argmax(1).tolist()]

    def predict_proba(self, inputs: Any) -> Tensor:
        """Probabilities (samples, classes), in the order of `classes`."""
        if self._needs_support:
            raise SettingsError(
                "A few-shot model has no classes of its own. Show it some first: "
                "model.with_support({'robin': robin_examples, 'wren': wren_examples}).predict(...)"
            )
        return self._apply(self.model, inputs).softmax(1).cpu()

    def with_support(self, examples: Mapping[str, Any]) -> Self:
        """A few-shot model as a classifier of new classes, given equally many examples of each."""
        if not self._needs_support:
            raise SettingsError("with_support is for a few-shot model, as `load` returns it.")
        if not isinstance(examples, Mapping) or len(examples) < 2:
            raise DataError("with_support takes a dict from two or more classes to their examples.")
        extractor, classifier = self.model.children()
        assert isinstance(classifier, Classifier)
        body = nn.Sequential(extractor, classifier.standardize, classifier.backbone)
        support = {str(name): self._apply(body, inputs) for name, inputs in examples.items()}
        shots = {name: len(features) for name, features in support.items()}
        if len(set(shots.values())) > 1:
            raise DataError(f"Each class needs the same number of examples, but they have {shots}.")
        head = _SupportedHead(classifier.head, torch.stack(list(support.values())))
        model = nn.Sequential(body, head).eval()
        return replace(self, model=model, classes=tuple(support), _needs_support=False)

    @torch.no_grad()
    def _apply(self, module: nn.Module, inputs: Any) -> Tensor:
        device = device_of(self.model)
        return torch.cat([module(batch.to(device)) for batch in self._inputs.batches(inputs)])


class _SupportedHead(nn.Module):
    """An episode's head with a fixed support set (ways, shots, D), so that it takes queries."""

    support: Tensor

    def __init__(self, head: nn.Module, support: Tensor) -> None:
        super().__init__()
        self.head = deepcopy(head)
        self.head.get_buffer("classifier.shots").fill_(support.shape[1])
        self.register_buffer("support", support)

    def forward(self, features: Tensor) -> Tensor:
        # An episode lists its queries by way, though their place does not affect their logits.
        ways = len(self.support)
        queries = F.pad(features, (0, 0, 0, -len(features) % ways)).unflatten(0, (ways, -1))
        return self.head(torch.cat([self.support, queries], 1)[None])[: len(features)]
