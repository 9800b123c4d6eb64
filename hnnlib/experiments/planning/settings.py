"""Every setting of a run, with its type, its default and its meaning.

Where a default depends on the data or the model, it is None here, and `defaults` fills it in. A new
setting also needs an entry in `versions.IMPLIED_SETTINGS`, so that older runs keep their ids.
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
#: NumPy's generators take no seed of 2³² or more.
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Settings(Validated):
    """The settings that say what is trained. A run's id is a hash of these and of the data."""

    dataset: str = Field(
        "digits", description="A name such as `mnist` or `hf:NAME`, a path, or your data in memory."
    )
    backbone: str | None = Field(
        None, description="The network under the head: its name, or `frozen:<timm name>`."
    )
    geometry: Geometry = Field(
        "clipped",
        description="The head's space. `hnn` is a ball, and `clipped` also clips the features.",
    )
    method: Method = Field("learned", description="How the weights and the curvature are trained.")
    objective: str = Field(
        "ce", description="The training recipe, with its batches and loss. `ce` is cross-entropy."
    )
    seed: Seed = Field(
        0, description="Fixes the initial weights, the order of the samples and their augmentation."
    )

    c: NonNegativeFloat | None = Field(
        None, description="The ball's curvature is −c when training starts."
    )
    clip: PositiveFloat = Field(
        1.0, description="The largest feature norm that the `clipped` geometry lets through."
    )
    dim: PositiveInt | None = Field(
        None, description="If given, a linear layer first projects the features to this dimension."
    )
    balls: PositiveInt = Field(
        1, description="The number of balls over which the features are split. Each has its own c."
    )
    shift_scale: PositiveFloat = Field(
        0.1, description="Scales the hyperplanes' offsets. 1 gives the usual, less stable layer."
    )
    logit_scale: PositiveFloat = Field(
        1.0, description="A factor on the logits of a hyperbolic head."
    )
    rescale_gradient: bool = Field(
        False, description="Shrink the features' gradient near the boundary, as in Khrulkov et al."
    )
    pretrained: bool = Field(
        False, description="Start an `imagenet_*` backbone from its ImageNet weights."
    )
    init: Literal["own", "fan_in"] = Field(
        "own",
        description="`own` keeps the network's initialisation. `fan_in` uses He's in every layer.",
    )

    epochs: PositiveInt | None = Field(
        None, description="The number of passes over the training set."
    )
    max_epoch_steps: PositiveInt | None = Field(
        None, description="If given, each epoch stops after this many steps."
    )
    batch_size: Annotated[int, Field(ge=2)] | None = Field(
        None, description="Samples in a step. With several GPUs, this is their total."
    )
    optimizer: OptimizerName | None = Field(
        None, description="The optimiser of the weights. Methods that use SAM wrap it."
    )
    lr: PositiveFloat | None = Field(None, description="The learning rate at its peak.")
    lr_decay: Decay | None = Field(None, description="How the learning rate falls during training.")
    milestones: tuple[Share, ...] = Field(
        (), description="For `step` decay: the fractions of training at which `lr` falls tenfold."
    )
    warmup: Share | None = Field(
        None, description="The fraction of training over which the learning rate rises from 0."
    )
    momentum: Share = Field(0.9, description="The momentum of SGD.")
    weight_decay: NonNegativeFloat | None = Field(
        None, description="The weight decay, which applies to every weight."
    )
    augment: bool | None = Field(None, description="Crop and flip the training images at random.")
    precision: Literal["auto", Precision] = Field(
        "auto", description="The number format of the backbone's forward and backward passes."
    )
    objective_options: dict[str, Any] = Field(
        {}, description="A dict of the objective's own hyper-parameters."
    )

    rho: NonNegativeFloat | None = Field(
        None, description="The radius of the perturbation in sharpness-aware minimisation (SAM)."
    )
    adaptive_sam: bool = Field(
        False, description="Scale SAM's perturbation of each weight by that weight's size."
    )
    economy: bool = Field(
        False, description="Save time by using SAM, and updating c, on only a few of the steps."
    )
    learner_options: dict[str, Any] = Field(
        {}, description="A dict of keyword arguments for `CurvatureLearner`."
    )

    train_size: PositiveInt | None = Field(
        None, description="If given, use only this many samples, before validation's are held out."
    )
    eval_size: PositiveInt | None = Field(
        None, description="If given, evaluate and measure the model on at most this many samples."
    )
    val_fraction: Share = Field(
        0.1, description="The fraction held out for validation, if the data has no such split."
    )
    split_seed: Seed = Field(
        0, description="Fixes the splits, the samples of a long tail, and the label noise."
    )
    image_size: PositiveInt | None = Field(
        None, description="The side in pixels to which image files are resized."
    )
    label_column: str | None = Field(
        None, description="The column that holds a table's labels, if it is not `label`."
    )
    columns: tuple[str, ...] = Field(
        (), description="If given, only these columns of a table are used as features."
    )
    ignore_columns: tuple[str, ...] = Field((), description="Columns of a table to leave out.")
    categories: tuple[str, ...] = Field(
        (), description="Columns of a table to read as categories, even if they hold numbers."
    )
    encoding: str | None = Field(
        None, description="The text encoding of a table's file, such as `cp1250`."
    )
    sheet: str | None = Field(None, description="The name of the sheet to read from a workbook.")
    header_row: NonNegativeInt | None = Field(
        None, description="The row of a table's header, counted from 1. Use 0 if it has none."
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark of a table's numbers."
    )
    gap_marks: tuple[str, ...] = Field(
        (), description="Cells of a table that stand for a missing value, such as -999."
    )
    zero_marks: tuple[str, ...] = Field(
        (), description="Cells of a table that stand for 0, such as a dash."
    )
    imbalance: Annotated[float, Field(ge=1)] = Field(
        1.0,
        description="Cut a long tail, so that the largest class is this many times the smallest.",
    )
    noise: Annotated[float, Field(ge=0, le=1)] | str = Field(
        0.0,
        union_mode="left_to_right",
        description="The fraction of labels to corrupt, or the name of a CIFAR-N label set.",
    )
    noise_kind: Literal["symmetric", "asymmetric"] = Field(
        "symmetric", description="`asymmetric` noise sends each class's labels to one other class."
    )

    ways: Annotated[int, Field(ge=2)] = Field(
        5, description="The number of classes in a few-shot episode."
    )
    shots: PositiveInt = Field(
        1, description="The number of labelled samples of each class in an episode."
    )
    queries: PositiveInt = Field(
        15, description="The number of samples of each class to classify in an episode."
    )
    epoch_episodes: PositiveInt = Field(
        100, description="The number of training episodes in an epoch."
    )
    test_episodes: Annotated[int, Field(ge=2)] = Field(
        1000, description="The number of episodes on which the model is tested."
    )

    @field_validator("dataset", mode="wrap")
    @classmethod
    def _as_text(cls, value: Any, check: Callable[[Any], str]) -> str:
        # Data in memory travels as a subclass of str, which pydantic would turn into a plain str.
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
        raise ValueError(
            f"there is no such backbone. {nearest(name, [*BACKBONES, 'frozen:<timm name>'])}"
        )

    @field_validator("objective")
    @classmethod
    def _known_objective(cls, name: str) -> str:
        if name in OBJECTIVES:
            return name
        raise ValueError(f"there is no such objective. {nearest(name, OBJECTIVES)}")


class Execution(Validated):
    """The settings that say where a run trains and what it keeps. They do not change its id."""

    device: str = Field(
        "auto",
        description="Where to train. `auto` takes a CUDA GPU if it can, and otherwise the CPU.",
    )
    capture: Capture = Field(
        "off", description="Speed up a GPU by replaying each step as a CUDA graph."
    )
    data_dir: Path | None = Field(
        None, description="The folder for downloaded data sets and cached features."
    )
    results_dir: Path | None = Field(
        None, description="The folder for run records, checkpoints and saved models."
    )
    recompute: bool = Field(False, description="Train the run again even if it has a record.")
    diagnostics: tuple[str, ...] = Field(
        (), description="The names of further measurements to keep in the record."
    )
    save_model: bool = Field(False, description="Save the trained model, for `hnnlib.load`.")
    checkpoint_seconds: NonNegativeFloat = Field(
        60.0, description="The shortest time between checkpoints. 0 saves after every epoch."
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
