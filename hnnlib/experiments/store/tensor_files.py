"""Safetensors files with a JSON header and a checksum. Reading one runs no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from hnnlib._utils.files import atomic_path
from hnnlib.errors import RecordError
from hnnlib.experiments.store.formats import Fields, Format
from hnnlib.experiments.store.storage import make_untracked


def write_tensors(path: Path, kind: Format, fields: Fields, tensors: Mapping[str, Tensor]) -> None:
    header = json.dumps({"format_version": kind.version} | fields, allow_nan=False)
    # Copies, because safetensors refuses tensors that share memory.
    plain = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    metadata = {"kind": kind.name, "hnnlib": header, "sha256": _checksum(header, plain)}
    make_untracked(path.parent)
    with atomic_path(path) as scratch:
        save_file(plain, scratch, metadata)


def read_tensors(path: Path, kind: Format) -> tuple[Fields, dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("kind") != kind.name:
                raise RecordError(f"{path} is not a {kind.name} of hnnlib.")
            header = metadata.get("hnnlib", "")
            fields = kind.parse(header, path)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise kind.damaged(path, error) from None
    except OSError as error:
        raise RecordError(f"Cannot read the {kind.name} {path}: {error}.") from None
    if _checksum(header, tensors) != metadata.get("sha256"):
        raise kind.damaged(path, "its content does not match its checksum")
    return fields, tensors


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
