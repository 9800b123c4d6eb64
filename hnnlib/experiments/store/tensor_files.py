"""Safetensors files with a JSON header and a checksum. Reading one runs no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from hnnlib._utils.files import write_whole
from hnnlib.errors import RecordError
from hnnlib.experiments.store.formats import Fields, Format
from hnnlib.experiments.store.storage import make_untracked


def write_tensors(path: Path, kind: Format, fields: Fields, tensors: Mapping[str, Tensor]) -> None:
    make_untracked(path.parent)
    write_whole(path, serialised(kind, fields, tensors))


def serialised(kind: Format, fields: Fields, tensors: Mapping[str, Tensor]) -> bytes:
    header = json.dumps({"format_version": kind.version} | fields, allow_nan=False)
    # Copies, because safetensors refuses tensors that share memory.
    plain = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    hashes = {"sha256": _checksum(header, plain), "layout": _layout_hash(plain)}
    return save(plain, {"kind": kind.name, "hnnlib": header} | hashes)


def read_tensors(
    path: Path, kind: Format, content: bytes | None = None
) -> tuple[Fields, dict[str, Tensor]]:
    """Given the file's `content`, `path` only names it in errors."""
    try:
        content = path.read_bytes() if content is None else content
        tensors = load(content)
    except (SafetensorError, KeyError) as error:  # the latter for a type that torch lacks
        raise kind.damaged(path, error) from None
    except OSError as error:
        raise RecordError(f"Cannot read the {kind.name} {path}: {error.strerror}.") from None
    # safetensors gives the metadata of files only. Its header is JSON, after 8 bytes of length.
    start = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    metadata = start.get("__metadata__") or {}
    if metadata.get("kind") != kind.name:
        raise RecordError(f"{path} is not a {kind.name} of hnnlib.")
    header, layout = metadata.get("hnnlib", ""), _layout_hash(tensors)
    fields = kind.parse(header, path)
    is_whole = _checksum(header, tensors) == metadata.get("sha256")
    if not is_whole or metadata.get("layout", layout) != layout:  # earlier files have no layout
        raise kind.damaged(path, "its content does not match its checksum")
    return fields, tensors


def _layout_hash(tensors: Mapping[str, Tensor]) -> str:
    layout = [[str(tensors[name].dtype), *tensors[name].shape] for name in sorted(tensors)]
    return hashlib.sha256(json.dumps(layout).encode()).hexdigest()


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
