"""The file formats of records, checkpoints and saved models.

Each holds strict JSON with a version number, and older versions are migrated when they are read.
Checkpoints and models are safetensors files, with that JSON and a checksum in their metadata.
Reading a file never runs code from it.
"""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from hnnlib._utils.files import write_whole
from hnnlib.errors import RecordError
from hnnlib.experiments.store.storage import make_untracked

Fields = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """A kind of file. To change its layout, raise `version` and add a migration."""

    name: str
    version: int
    #: A sentence that tells the user what to do about a damaged file.
    advice: str
    #: `migrations[n]` turns the fields of version n into those of version n + 1.
    migrations: Mapping[int, Callable[[Fields], Fields]] = field(default_factory=dict)

    def parse(self, text: str | bytes, path: Path) -> Fields:
        """Return the file's JSON object, migrated to the current version."""
        try:
            fields = json.loads(text, parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError) as error:
            raise self.damaged(path, error if text.strip() else "it is empty") from None
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if type(version) is not int or version < 1:
            raise self.damaged(path, "it has no format version")
        if version > self.version:
            raise RecordError(
                f"The {self.name} {path} has format version {version}, but this release of hnnlib "
                f"reads versions up to {self.version}. Upgrade hnnlib."
            )
        for old in range(version, self.version):
            fields = self.migrations[old](fields) | {"format_version": old + 1}
        return fields

    def damaged(self, path: Path, cause: object) -> RecordError:
        """Return the error to raise for a damaged file."""
        if isinstance(cause, ValidationError):
            fault = cause.errors()[0]
            cause = f"{'.'.join(map(str, fault['loc'])) or 'fields'}: {fault['msg']}"
        return RecordError(f"The {self.name} {path} is damaged ({cause}). {self.advice}")


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(f"{text} is not a finite number")
    return value


def write_tensors(path: Path, kind: Format, fields: Fields, tensors: Mapping[str, Tensor]) -> None:
    make_untracked(path.parent)
    write_whole(path, serialised(kind, fields, tensors))


def serialised(kind: Format, fields: Fields, tensors: Mapping[str, Tensor]) -> bytes:
    """Return the content of a safetensors file that holds `fields` and `tensors`."""
    header = json.dumps({"format_version": kind.version} | fields, allow_nan=False)
    # Copy the tensors, because safetensors refuses tensors that share memory.
    plain = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    hashes = {"sha256": _checksum(header, plain), "layout": _layout_hash(plain)}
    return save(plain, {"kind": kind.name, "hnnlib": header} | hashes)


def read_tensors(
    path: Path, kind: Format, content: bytes | None = None
) -> tuple[Fields, dict[str, Tensor]]:
    """Return a safetensors file's fields and tensors, after verifying its checksum.

    If the file's `content` is given, `path` is used only in error messages.
    """
    try:
        content = path.read_bytes() if content is None else content
        tensors = load(content)
    except (SafetensorError, KeyError) as error:  # KeyError means a dtype that torch lacks
        raise kind.damaged(path, error) from None
    except OSError as error:
        raise RecordError(f"Cannot read the {kind.name} {path}: {error.strerror}.") from None
    # safetensors cannot read metadata from bytes. It is in the JSON after the first 8 bytes,
    # which give that JSON's length.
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
    """Return a hash of the tensors' dtypes and shapes, which `_checksum` does not cover."""
    layout = [[str(tensors[name].dtype), *tensors[name].shape] for name in sorted(tensors)]
    return hashlib.sha256(json.dumps(layout).encode()).hexdigest()


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
