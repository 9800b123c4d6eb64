"""Every setting of a run. None stands for a default that depends on the data or the model.

A new setting also needs an entry in `versions.IMPLIED_SETTINGS`, so that older runs keep their ids.
"""

import codecs
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from hnnlib.backbones.registry import BACKBONES, frozen_name
from hnnlib.datasets.user.objects import as_setting
from hnnlib.experiments.planning.validation import Validated, nearest
from hnnlib.objectives.registry import OBJECTIVES
from hnnlib.objectives.schedule import Decay, OptimizerName
from hnnlib.objectives.task import Geometry

Method = Literal["sgd", "sam", "learned", "paper", "joint"]
Precision = Literal["float32", "tf32", "bfloat16", "float16"]
Capture = Literal["off", "auto", "graph", "compiled"]
Share = Annotated[float, Field(ge=0, lt=1)]
#: NumPy's generators take no larger one.
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Settings(Validated):
    """What is trained. Together with the data, these name a run."""

    dataset: str = Field("digits", description="A name such as `mnist` or `hf:NAME`, or your data.")
    backbone: str | None = Field(None, description="A network's name, or `frozen:<timm name>`.")
    geometry: Geometry = Field("clipped", description="`hnn` is `clipped` without the clipping.")
    method: Method = Field("learned", description="How the weights and c are trained.")
    objective: str = Field("ce", description="The baseline that supplies batches and a loss.")
    seed: Seed = Field(0, description="Fixes initial weights, order and augmentation.")

    c: NonNegativeFloat | None = Field(None, description="The curvature is −c, at the start.")
    clip: PositiveFloat = Field(1.0, description="The clipping radius of `clipped`.")
    dim: PositiveInt | None = Field(None, description="Project features to this dimension.")
    balls: PositiveInt = Field(1, description="The number of balls, each with its own c.")
    shift_scale: PositiveFloat = Field(0.1, description="1 gives the usual, less stable MLR.")
    logit_scale: PositiveFloat = Field(1.0, description="Multiplies a hyperbolic head's logits.")
    rescale_gradient: bool = Field(False, description="Khrulkov's rescaled backbone gradient.")
    pretrained: bool = Field(False, description="Start an `imagenet_*` backbone from ImageNet.")
    init: Literal["own", "fan_in"] = Field("own", description="`fan_in` is He's, in every layer.")

    epochs: PositiveInt | None = Field(None, description="Passes over the training set.")
    max_epoch_steps: PositiveInt | None = Field(None, description="Cut each epoch short.")
    batch_size: Annotated[int, Field(ge=2)] | None = Field(None, description="Over all ranks.")
    optimizer: OptimizerName | None = Field(None, description="The optimiser that SAM wraps.")
    lr: PositiveFloat | None = Field(None, description="The peak learning rate.")
    lr_decay: Decay | None = Field(None, description="How the rate falls.")
    milestones: tuple[Share, ...] = Field((), description="Shares of training, for `step` decay.")
    warmup: Share | None = Field(None, description="The share of training spent warming up.")
    momentum: Share = Field(0.9, description="SGD's momentum.")
    weight_decay: NonNegativeFloat | None = Field(None, description="On every weight.")
    augment: bool | None = Field(None, description="Random crops and flips of images.")
    precision: Literal["auto", Precision] = Field("auto", description="Of the backbone's passes.")
    objective_options: dict[str, Any] = Field({}, description="The objective's own constants.")

    rho: NonNegativeFloat | None = Field(None, description="SAM's radius.")
    adaptive_sam: bool = Field(False, description="Scale SAM's perturbation by each weight.")
    economy: bool = Field(False, description="Use SAM and update c on few steps only.")
    learner_options: dict[str, Any] = Field({}, description="Keywords of `CurvatureLearner`.")

    train_size: PositiveInt | None = Field(None, description="Samples kept, with validation's.")
    eval_size: PositiveInt | None = Field(None, description="Samples that each evaluation keeps.")
    val_fraction: Share = Field(0.1, description="Held out, if the data has no validation split.")
    split_seed: Seed = Field(0, description="Fixes splits, long tails and noise.")
    image_size: PositiveInt | None = Field(None, description="The side of resized image files.")
    label_column: str | None = Field(None, description="A table's labels, if not `label`.")
    columns: tuple[str, ...] = Field((), description="A table's only features, if not all.")
    ignore_columns: tuple[str, ...] = Field((), description="A table's columns to leave out.")
    categories: tuple[str, ...] = Field((), description="A table's columns to read as text.")
    encoding: str | None = Field(None, description="A text table's encoding, such as `cp1250`.")
    sheet: str | None = Field(None, description="The name of a workbook's sheet.")
    header_row: NonNegativeInt | None = Field(
        None, description="The row of a table's header, from 1. It is 0 if there is none."
    )
    decimal: Literal[".", ","] | None = Field(None, description="A table's decimal mark.")
    gap_marks: tuple[str, ...] = Field((), description="Cells that mean no value, such as -999.")
    zero_marks: tuple[str, ...] = Field((), description="Cells that mean 0, such as a dash.")
    imbalance: Annotated[float, Field(ge=1)] = Field(
        1.0, description="The largest class's size over the smallest's."
    )
    noise: Annotated[float, Field(ge=0, le=1)] | str = Field(
        0.0, union_mode="left_to_right", description="A share of labels, or a human label set."
    )
    noise_kind: Literal["symmetric", "asymmetric"] = Field(
        "symmetric", description="Where corrupted labels go."
    )

    ways: Annotated[int, Field(ge=2)] = Field(5, description="Classes in a few-shot episode.")
    shots: PositiveInt = Field(1, description="Labelled samples of each class in an episode.")
    queries: PositiveInt = Field(15, description="Samples of each class to classify.")
    epoch_episodes: PositiveInt = Field(100, description="Training episodes in an epoch.")
    test_episodes: Annotated[int, Field(ge=2)] = Field(1000, description="Episodes at test.")

    @field_validator("dataset", mode="wrap")
    @classmethod
    def _as_text(cls, value: Any, check: Callable[[Any], str]) -> str:
        # pydantic would strip such text of the data that it holds.
        return as_setting(value) or check(value)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            b" ".decode(name or "ascii", "ignore")
        except LookupError:
            raise ValueError("Python has no such encoding. Windows-1250 is 'cp1250'.") from None
        return name and codecs.lookup(name).name

    @field_validator("backbone")
    @classmethod
    def _known_backbone(cls, name: str | None) -> str | None:
        if name is None or name in BACKBONES or frozen_name(name):
            return name
        raise ValueError(f"no such backbone. {nearest(name, [*BACKBONES, 'frozen:<timm name>'])}")

    @field_validator("objective")
    @classmethod
    def _known_objective(cls, name: str) -> str:
        if name in OBJECTIVES:
            return name
        raise ValueError(f"no such objective. {nearest(name, OBJECTIVES)}")


class Execution(Validated):
    """Where and how a run happens, and what is kept of it. None of these names a run."""

    device: str = Field("auto", description="`auto` is CUDA if it is usable, else the CPU.")
    capture: Capture = Field("off", description="Replay the step as a CUDA graph.")
    data_dir: Path | None = Field(None, description="Downloads and cached features.")
    results_dir: Path | None = Field(None, description="Run records and saved models.")
    recompute: bool = Field(False, description="Train even if the run is recorded.")
    diagnostics: tuple[str, ...] = Field((), description="Measurements to keep in the record.")
    save_model: bool = Field(False, description="Keep the trained model, for `hnnlib.load`.")
    checkpoint_seconds: NonNegativeFloat = Field(
        60.0, description="The least time between checkpoints. 0 writes one after every epoch."
    )
    progress: bool = Field(False, description="Show a progress bar.")

    @field_validator("device", mode="before")
    @classmethod
    def _device_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, torch.device) else value

    @field_validator("device")
    @classmethod
    def _known_device(cls, name: str) -> str:
        if re.fullmatch(r"auto|(cuda|mps|cpu)(:\d+)?", name):
            return name
        raise ValueError(nearest(name, ["auto", "cuda", "mps", "cpu"]))
