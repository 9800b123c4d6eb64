"""Choosing a device and its precision."""

import os

import torch

from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.settings import Execution
from hnnlib.experiments.planning.validation import validate


def resolve_device(name: str) -> torch.device:
    validate(Execution, {"device": name})
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    kind, _, index = name.partition(":")
    if not available[kind] or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise SettingsError(f"device={name!r} is not present on this machine. Use device='auto'.")
    if name == "cuda":
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device(name)
