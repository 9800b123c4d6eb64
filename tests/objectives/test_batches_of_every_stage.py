"""Every objective's batches: made with no wait for the device, and skipped with no decoding."""

from dataclasses import replace

import pytest
import torch
from support.baselines import build, clusters, generator
from support.small_runs import pictures, write_folder
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hnnlib.datasets import feeding
from hnnlib.datasets.batches import Batch, skip
from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.images import ImageFiles, list_images
from hnnlib.objectives.base import Position, evaluate_classifier
from hnnlib.objectives.genkl import GenKL
from hnnlib.objectives.registry import OBJECTIVES

META = torch.device("meta")
OPTIONS = {"genkl": {"teachers": 1}, "emlc": {"lookahead": 2, "gate_loss": True}}
EPISODES = {"ways": 2, "queries": 2, "epoch_episodes": 8, "batch_size": 2}
every_objective = pytest.mark.parametrize("name", OBJECTIVES)


@pytest.fixture(autouse=True)
def some_samples_conform(monkeypatch):
    monkeypatch.setattr(GenKL, "conforming", lambda self: torch.arange(len(self.votes)) % 3 > 0)


def augmented(name, split=None, device="cpu"):
    split = split or clusters((16, 12, 12), (3, 8, 8))
    changes = EPISODES if OBJECTIVES[name].episodic else {}
    plain, _ = build(name, Data(split, split, split, tuple("abc")), OPTIONS.get(name), **changes)
    task = replace(plain.task, augment=True, device=torch.device(device))
    return type(plain)(task, plain.options).to(device)


def leaves(thing):
    if isinstance(thing, Batch):
        return [part for leaf in tree_leaves(vars(thing)) for part in leaves(leaf)]
    return [thing]


class Reads(TorchDispatchMode):
    """Counts scalar reads, and refuses a kernel that would copy a host tensor to the device."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func is torch.ops.aten._local_scalar_dense.default
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        assert len({tensor.device for tensor in tensors if tensor.ndim}) <= 1, func
        return func(*args, **kwargs or {})


@every_objective
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_no_step_reads_the_device(name, device):
    objective = augmented(name, device=device)
    for stage in objective.stages():
        with Reads() as reads:
            x, y = objective.validation_batches()[0]
            for step, batch in enumerate(stage.batches(1, generator())):
                rate = stage.learning_rate(step)
                if not objective.episodic:  # their heads read the number of shots
                    stage(batch).backward()
                stage.after_step(batch, Position(1, rate))
        assert reads.count == 0 and step >= 3
        tensors = filter(torch.is_tensor, [x, y, *leaves(batch)])
        assert {tensor.device.type for tensor in tensors} == {device}


def test_evaluation_reads_nothing_before_the_last_batch():
    def batches():
        with Reads() as reads:
            yield from [(torch.ones(2, 3, device=META), torch.ones(2, device=META).long())] * 3
        raise EOFError(reads.count)

    with pytest.raises(EOFError, match=r"^0$"):
        evaluate_classifier(torch.nn.Identity(), batches(), torch.ones(3))


@every_objective
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_skipped_steps_decode_nothing_and_change_nothing(name, workers, tmp_path, monkeypatch):
    x, y = pictures(42)
    files = ImageFiles(list_images(write_folder(tmp_path, x, y)), 6)
    for stage in augmented(name, Split(files, torch.tensor(y).sort().values)).stages():
        whole = list(stage.batches(1, generator()))
        rest = stage.batches(1, generator())
        with monkeypatch.context() as patch:
            patch.setattr("hnnlib.datasets.images.open_rgb", pytest.fail)
            skip(rest, 2)
        with monkeypatch.context() as patch:
            patch.setattr(feeding, "_BEFORE_WORKERS", 1)
            patch.setattr(feeding, "_workers", lambda: workers)
            for batch, expected in zip(rest, whole[2:], strict=True):
                torch.testing.assert_close(leaves(batch), leaves(expected), rtol=0, atol=0)
