"""`Predictor`, the trained model that `hnnlib.load` returns."""

import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np
import torch
from torch import Tensor, nn

from hnnlib._utils.model_state import device_of
from hnnlib.backbones.classifier import Classifier, Standardize
from hnnlib.datasets.batches import joined
from hnnlib.datasets.request import TableOptions
from hnnlib.datasets.user.cells import NINES
from hnnlib.errors import DataError, SettingsError
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.planning.validation import nearest, validate
from hnnlib.experiments.store.model_inputs import InputForm
from hnnlib.experiments.store.predictions import (
    accuracy,
    named_samples,
    own_labels,
    write_predictions,
)
from hnnlib.nn.layers import curved_modules

#: The settings for reading a new table. Training has already fixed the choice of columns.
_READING = ("encoding", "sheet", "header_row", "decimal", "gap_marks", "zero_marks")
#: A value this many standard deviations from the training data's mean cannot be a measurement.
_FARTHEST = 1e9
#: A number such as -999 or 9999 is taken for missing data if it lies this many away.
_FAR = 30


@dataclass(frozen=True, eq=False)
class Predictor:
    """A trained model that predicts on new data.

    Its methods take one sample or many: image paths, a folder of images, PIL images, arrays,
    tensors, an `.npz` file, or a table in the same form as the training table. Predictions come in
    the order of the samples.
    """

    #: The torch module. It maps floats of shape `(N, *input_shape)` to logits, and takes pixels
    #: in [0, 1].
    model: nn.Module = field(repr=False)
    #: The names of the classes, in the order of the logits.
    classes: tuple[str, ...]
    #: The settings of the run that trained the model.
    settings: dict[str, Any] = field(repr=False)
    _inputs: InputForm = field(repr=False)
    _needs_support: bool = field(repr=False)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one sample: (features,) or (channels, height, width)."""
        return self._inputs.shape

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the model's input features, if it was trained on a table."""
        return self._inputs.feature_names

    @property
    def c(self) -> Tensor:
        """The trained c, with an entry for each ball if there are several. The curvature is −c."""
        curved = curved_modules(self.model)
        return curved[0].c.cpu().clone() if curved else torch.zeros(())

    def predict(self, inputs: Any, **table_options: Any) -> list[str]:
        """Return the name of each sample's most likely class.

        If anything in a table is left out or changed, a warning says so.

        Args:
            inputs: One sample or many, in any form that `Predictor` lists.
            **table_options: How to read a table. These settings mean what they do in training:
                `encoding`, `sheet`, `header_row`, `decimal`, `gap_marks` and `zero_marks`.
        """
        likeliest = self.predict_proba(inputs, **table_options).argmax(1)
        return [self.classes[index] for index in likeliest.tolist()]

    def predict_proba(self, inputs: Any, **table_options: Any) -> Tensor:
        """Return the probabilities, with a row for each sample and a column for each of `classes`.

        Args:
            inputs: One sample or many, in any form that `Predictor` lists.
            **table_options: How to read a table, as for `predict`.
        """
        return self._apply(self._classifier(), inputs, _checked(table_options)).softmax(1).cpu()

    def score(self, inputs: Any, labels: Any = None, **table_options: Any) -> float:
        """Return the fraction of the samples that are classified correctly, from 0 to 1.

        Args:
            inputs: The samples. If there are no `labels`, they must hold their own: in a table's
                label column, as a folder's class folders, or as the `y` of an `.npz` file.
            labels: The true class of each sample, as text or numbers, or the name of the table's
                column that holds them.
            **table_options: How to read a table, as for `predict`.
        """
        if labels is None or isinstance(labels, str):
            named = table_options.pop("label_column", self.settings.get("label_column"))
            options = replace(_checked(table_options), label_column=labels or named)
            inputs, labels = own_labels(self._inputs, inputs, options)
        return accuracy(self.predict(inputs, **table_options), labels, self.classes)

    def write_csv(self, inputs: Any, file: TextIO, **table_options: Any) -> None:
        """Write a CSV row for each sample, with its name, its class and the probabilities.

        Text that a spreadsheet would run as a formula gets an apostrophe in front.

        Args:
            inputs: One sample or many, in any form that `Predictor` lists.
            file: A text file that is open for writing.
            **table_options: How to read a table, as for `predict`.
        """
        inputs, names = named_samples(self._inputs, inputs, _checked(table_options))
        write_predictions(file, names, self.predict_proba(inputs, **table_options), self.classes)

    def to_onnx(self, path: Path | str) -> None:
        """Export `model` as an ONNX file, which maps a batch of "inputs" to their "logits".

        The batch may have any size. This needs hnnlib's `onnx` extra.

        Args:
            path: The file to write. Its folder must exist.
        """
        if not (find_spec("onnx") and find_spec("onnxscript")):
            raise SettingsError(
                "to_onnx needs hnnlib's 'onnx' extra. In a clone, run: pip install '.[onnx]'"
            )
        path = Path(path).expanduser()
        if path.is_dir() or not path.parent.is_dir():
            raise SettingsError(f"to_onnx takes a file's name in an existing folder, not {path}.")
        program: Any = torch.onnx.export(
            deepcopy(self._classifier()).to("cpu", torch.float32).eval(),
            (torch.zeros(2, *self.input_shape),),  # torch would take a batch of 1 as fixed
            input_names=["inputs"],
            output_names=["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
        for name in ("classes", "feature_names"):
            program.model.metadata_props[name] = json.dumps(getattr(self, name))
        program.model.metadata_props["offsets"] = json.dumps(self._inputs.offsets)
        program.save(path, external_data=False)

    def with_support(self, examples: Mapping[str, Any]) -> Self:
        """Return a classifier of new classes, made from a few-shot model and some examples.

        Args:
            examples: A dict from the name of each class to its samples. It needs at least two
                classes, with the same number of samples in each.
        """
        if not self._needs_support:
            raise SettingsError("with_support is for a few-shot model, as `load` returns it.")
        if not isinstance(examples, Mapping) or len(examples) < 2:
            raise DataError("with_support takes a dict from two or more classes to their examples.")
        extractor, classifier = self.model.children()
        assert isinstance(classifier, Classifier)
        body = nn.Sequential(extractor, classifier.standardize, classifier.backbone)
        support = {str(name): self._apply(body, x, TableOptions()) for name, x in examples.items()}
        shots = {name: len(features) for name, features in support.items()}
        if len(set(shots.values())) > 1:
            raise DataError(f"Each class needs the same number of examples, but they have {shots}.")
        head = _SupportedHead(classifier.head, torch.stack(list(support.values())))
        model = nn.Sequential(body, head).eval()
        return replace(self, model=model, classes=tuple(support), _needs_support=False)

    def _classifier(self) -> nn.Module:
        if self._needs_support:
            raise SettingsError(
                "A few-shot model has no classes of its own. Show it some first: "
                "model.with_support({'robin': robin_examples, 'wren': wren_examples}).predict(...)"
            )
        return self.model

    @torch.no_grad()
    def _apply(self, module: nn.Module, inputs: Any, options: TableOptions) -> Tensor:
        device, samples = device_of(self.model), self._inputs.samples(inputs, options)
        if isinstance(samples, Tensor):
            self._refuse_outliers(samples)
        return joined((module(x.to(device)) for x in self._inputs.batches(samples)), len(samples))

    def _refuse_outliers(self, samples: Tensor) -> None:
        """Raise DataError for a value such as -9999 or 1e20, which stands for missing data.

        Such a value would decide the class on its own.
        """
        scaler = next(part for part in self.model.modules() if isinstance(part, Standardize))
        if scaler.mean.shape[0] != samples.shape[1]:  # the scaler follows a frozen backbone
            return
        deviations = (samples - scaler.mean.cpu()).mul_(scaler.scale.cpu()).abs_()
        far, unusual = ~(deviations < _FARTHEST), deviations > _FAR
        far[unusual] |= torch.isin(samples[unusual].abs(), torch.tensor(NINES).abs())
        if far.any():
            index = np.unravel_index(int(far.numpy().argmax()), far.shape)
            name = f" in {self.feature_names[index[1]]!r}" if self.feature_names else ""
            raise DataError(
                f"Input {index[0]} holds {float(samples[index]):g}{name}, which is far beyond all "
                "training data. If it stands for a missing value in a table, name it in gap_marks."
            )


def _checked(table_options: dict[str, Any]) -> TableOptions:
    """Check the keywords that say how a table is read, and return them as `TableOptions`."""
    if unknown := [name for name in table_options if name not in _READING]:
        raise SettingsError(f"Unknown setting {unknown[0]!r}. {nearest(unknown[0], _READING)}")
    settings = validate(Settings, table_options)
    return TableOptions(**{name: getattr(settings, name) for name in _READING})


class _SupportedHead(nn.Module):
    """A few-shot head with a fixed support set (ways, shots, D), so that it takes only queries."""

    support: Tensor

    def __init__(self, head: Any, support: Tensor) -> None:
        super().__init__()
        self.head = head
        self.register_buffer("support", support)

    def forward(self, features: Tensor) -> Tensor:
        queries, _ = self.head.points(features[None, None])
        return self.head.classifier(*self.head.points(self.support[None]), queries)
