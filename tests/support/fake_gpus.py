"""Stand-ins for torch.cuda's answers, for code that chooses a GPU and computes nothing on it."""

from functools import cache
from types import SimpleNamespace

import pytest
import torch

from hnnlib.experiments.executors import pool
from hnnlib.experiments.planning import devices
from hnnlib.experiments.store import results_folder

#: The pinned torch's.
BUILT = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
H100, GTX_1080 = (9, 0), (6, 1)


def install(patch, cards, built=BUILT, serials=None):
    """Returns the devices that have been made current, in order."""
    taken, serials = [], serials or range(len(cards))
    answers = {
        "is_available": lambda: bool(cards),
        "device_count": lambda: len(cards),
        "get_arch_list": lambda: built,
        "get_device_capability": lambda index: cards[index],
        "get_device_properties": lambda device: SimpleNamespace(uuid=serials[device.index]),
        "set_device": lambda device: taken.append(torch.device(device).index),
        "current_device": lambda: taken[-1] if taken else 0,
    }
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, answer)
    patch.setattr(torch.backends.mps, "is_available", lambda: False)
    patch.setattr(devices, "_survey_gpus", cache(devices._survey_gpus.__wrapped__))
    return taken


def attempt_in_worker(cards, job):
    """A worker's attempt, which stops before training with the GPUs that it has taken."""

    def stop(*_):
        raise RuntimeError(f"{devices.resolve_device(job.execution.device)} after {taken}")

    with pytest.MonkeyPatch.context() as patch:
        taken = install(patch, cards)
        patch.setattr(results_folder, "recorded_or_claimed", stop)
        return pool._attempt(job)
