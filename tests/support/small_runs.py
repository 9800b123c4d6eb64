"""Data sets and settings for runs that take a fraction of a second."""

import hashlib
import json

import numpy as np
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file

PLAIN = {"geometry": "euclidean", "method": "sgd", "epochs": 2, "batch_size": 16, "device": "cpu"}


def pictures(count=60, classes=3, shape=(8, 8, 3)):
    """uint8 images, each its class's pattern under noise, and their labels."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % classes
    patterns = rng.integers(0, 128, (classes, *shape))
    return (patterns[labels] + rng.integers(0, 128, (count, *shape))).astype(np.uint8), labels


def write_npz(folder, **options):
    x, y = pictures(**options)
    np.savez(folder / "pictures.npz", x=x, y=y)
    return folder / "pictures.npz"


def write_folder(folder, x, y):
    for index, (pixels, label) in enumerate(zip(x, y, strict=True)):
        path = folder / f"class {label}" / f"{index:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return folder


def small(folder, **changes):
    """The keywords of a small run that keeps its data and results in `folder`."""
    path = folder / "pictures.npz"
    dataset = path if path.exists() else write_npz(folder)
    places = {"dataset": dataset, "results_dir": folder / "results", "data_dir": folder / "raw"}
    return PLAIN | places | {"backbone": "mlp"} | changes


def substance(run):
    """All of a record that does not depend on when and where it was made."""
    return run.model_dump(exclude={"provenance"})


def header(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["hnnlib"])


def write_format_1(path, kind, fields, tensors):
    """A model or a checkpoint, written from the manual's description and not by hnnlib."""
    text = json.dumps({"format_version": 1} | fields)
    content = b"".join(name.encode() + tensors[name].numpy().tobytes() for name in sorted(tensors))
    checksum = hashlib.sha256(text.encode() + content).hexdigest()
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path, {"kind": kind, "hnnlib": text, "sha256": checksum})
    return path
