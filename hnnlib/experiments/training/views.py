"""Load a plan's data, and apply the settings that choose its samples and their labels."""

from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import cast

import torch

from hnnlib.backbones.registry import frozen_name, timm_preprocessing
from hnnlib.backbones.timm_networks import FrozenExtractor
from hnnlib.datasets.batches import fixed_sample
from hnnlib.datasets.cifar import human_labels
from hnnlib.datasets.data import Data, Split, tensor_fingerprint
from hnnlib.datasets.features import extract_features
from hnnlib.datasets.images import Framing, ImageFiles
from hnnlib.datasets.splits import hold_out_validation, subsample
from hnnlib.datasets.tail_and_noise import corrupt, cut_long_tail, relabel
from hnnlib.experiments.planning.plan import Plan
from hnnlib.experiments.planning.settings import Settings
from hnnlib.objectives.registry import find_objective

#: A split moves to a GPU if it takes at most this share of the free memory.
_DEVICE_SHARE = 0.25


def load_data(plan: Plan, device: torch.device) -> tuple[Data, str]:
    """Return the run's data, and a hash of the samples and labels that it learns from.

    The hash covers which samples are in the training set, their labels and the validation labels.
    """
    settings = plan.settings
    data = as_backbone_inputs(framed(plan.source.load(plan.request), plan), plan, device)
    data = find_objective(settings.objective).prepare(data, settings.split_seed)
    # Samples are selected by their positions first, so that no image is copied more than once.
    numbered = replace(data, train=Split(torch.arange(len(data.train)), data.train.labels))
    positions = _select_and_corrupt(numbered, settings, plan.request.data_dir)

    def gather(split: Split) -> Split:
        assert isinstance(split.inputs, torch.Tensor)
        return Split(data.train.inputs[split.inputs], split.labels)

    train = gather(positions.train)
    val = gather(positions.val) if data.val is None and positions.val else data.val
    assert isinstance(positions.train.inputs, torch.Tensor)
    split_hash = tensor_fingerprint(positions.train.inputs, train.labels, (val or train).labels)
    test = positions.test
    if (count := settings.eval_size) and not find_objective(settings.objective).episodic:
        val, test = val and fixed_sample(val, count), fixed_sample(test, count)
    train, val = _placed(train, device), val and _placed(val, device)
    extra = {name: _placed(split, device) for name, split in data.extra.items()}
    return replace(positions, train=train, val=val, test=test, extra=extra), split_hash[:16]


def verify_files(plan: Plan) -> None:
    """Raise DataError if the user's image files have changed since the run's id was computed."""
    if plan.source.streams:
        data = plan.source.load(plan.request)
        for split in (data.train, data.val, data.test):
            if split is not None and isinstance(split.inputs, ImageFiles):
                split.inputs.verify()


def _placed(split: Split, device: torch.device) -> Split:
    """Return the split with its inputs on the device, if they fit there.

    The labels stay where they are, since a `Loader` moves them.
    """
    room = _DEVICE_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 2**30
    if isinstance(split.inputs, torch.Tensor) and split.inputs.nbytes <= room:
        return Split(split.inputs.to(device), split.labels)
    return split


def framed(data: Data, plan: Plan) -> Data:
    """Return the data with its image files set to be cropped as a pretrained backbone expects."""
    settings, backbone = plan.settings, str(plan.settings.backbone)
    if not plan.source.streams or not (settings.pretrained or frozen_name(backbone)):
        return data
    config = timm_preprocessing(backbone)
    crop = min(config["crop_pct"], 1.0), config["crop_mode"] == "squash", config["interpolation"]

    def convert(split: Split) -> Split:
        if isinstance(files := copy(split.inputs), ImageFiles):
            files.size = settings.image_size or max(config["input_size"][1:])
            files.framing = Framing(*crop, levels=files.framing.levels)
        return Split(files, split.labels)

    return data.converted(convert)


def as_backbone_inputs(data: Data, plan: Plan, device: torch.device) -> Data:
    """Return the data itself or, if the backbone is frozen, that backbone's features."""
    name = frozen_name(str(plan.settings.backbone))
    if name is None:
        return data
    cache_dir = plan.request.data_dir / "features"
    progress = plan.execution.progress
    return extract_features(data, name, lambda: FrozenExtractor(name), cache_dir, device, progress)


def _select_and_corrupt(data: Data, settings: Settings, data_dir: Path) -> Data:
    """Cut the long tail, subsample, hold out the validation set, and then corrupt the labels.

    Noise comes last, so that the validation labels stay clean.
    """
    seed, clean = settings.split_seed, data.train.labels
    if settings.imbalance > 1:
        data = cut_long_tail(data, settings.imbalance, seed)
    if settings.train_size is not None:
        data = subsample(data, settings.train_size, seed)
    data = replace(data, class_sizes=data.train.class_counts(len(data.classes)))
    positions = cast(torch.Tensor, data.train.inputs)
    copies = None if data.copies is None or data.val else data.copies[positions]
    data = hold_out_validation(data, settings.val_fraction, seed, copies)
    if isinstance(settings.noise, str):
        human = human_labels(settings.dataset, settings.noise, data_dir, clean)
        origin = f"CIFAR-N's {settings.noise!r} set, collected by Wei et al., 2022"
        return relabel(data, human[cast(torch.Tensor, data.train.inputs)], origin)
    if settings.noise:
        return corrupt(data, settings.noise, settings.noise_kind, settings.dataset, seed)
    return data
