"""Choose the device on which a run trains."""

import os
import re
import shutil
import warnings
from functools import cache
from typing import NamedTuple

import torch

from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.settings import Execution
from hnnlib.experiments.planning.validation import validate


class DeviceChoice(NamedTuple):
    """A device, and a sentence that says why it was chosen."""

    device: torch.device
    reason: str


def choose_device(name: str) -> DeviceChoice:
    """Return the device that the setting `device` stands for, and the reason for that choice.

    "auto" and "cuda" mean torch's current GPU, except that the ranks of torchrun and the workers of
    a grid take the usable GPUs in turn.
    """
    validate(Execution, {"device": name})
    kind, _, index = name.partition(":")
    if kind == "cpu" or (kind == "mps" and torch.backends.mps.is_available()):
        return DeviceChoice(torch.device(name), "It was asked for.")
    usable, faults = ([], "Use device='auto'.") if kind == "mps" else _survey_gpus()
    reason = f"torch can use {len(usable)} CUDA GPU(s). {faults}".strip()
    if kind == "auto" and not usable:
        return DeviceChoice(torch.device("cpu"), reason)
    if not usable or (index and int(index) not in usable):
        raise SettingsError(f"device={name!r} is not present on this machine. {reason}")
    turn = os.environ.get("LOCAL_RANK") or sum(gpu < torch.cuda.current_device() for gpu in usable)
    device = torch.device("cuda", int(index or usable[int(turn) % len(usable)]))
    return DeviceChoice(device, reason if kind == "auto" else "It was asked for.")


def resolve_device(name: str) -> torch.device:
    return choose_device(name).device


def has_bfloat16(name: str) -> bool:
    """Return whether the device is a GPU of this machine with native bfloat16."""
    try:
        device = resolve_device(name)
    except SettingsError:  # a cluster's login node need not have the device of its jobs
        return False
    return device.type == "cuda" and torch.cuda.get_device_capability(device.index)[0] >= 8


@cache
def _survey_gpus() -> tuple[list[int], str]:
    """Return the indices of the usable CUDA GPUs, and why any other GPU cannot be used.

    It warns once about GPUs that cannot be used.
    """
    usable, faults = [], []
    if torch.cuda.is_available():
        built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
        for index in range(torch.cuda.device_count()):
            card = int("".join(map(str, torch.cuda.get_device_capability(index))))
            # Machine code runs on later cards of its generation, and PTX on all later cards.
            codes = [int(n) for kind, n in built if kind == "compute" or int(n) // 10 == card // 10]
            if torch.version.hip or any(code <= card for code in codes):
                usable.append(index)
            else:
                faults.append(f"This torch has no kernels for cuda:{index}, which is sm_{card}.")
    elif shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        try:
            torch.cuda.init()  # its error tells an old driver from a build without CUDA
        except (AssertionError, RuntimeError) as error:
            faults.append(f"torch {torch.__version__} cannot use the NVIDIA driver: {error}")
    elif torch.backends.mps.is_available():
        faults.append(
            "MPS lacks float64 and some derivatives, so it is used only with device='mps'."
        )
    if faults:
        warnings.warn(f"A GPU is not used. {' '.join(faults)}", RuntimeWarning, stacklevel=2)
    return usable, " ".join(faults)
