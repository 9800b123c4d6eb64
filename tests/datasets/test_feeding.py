"""Image files through workers: the same batches, plain errors, and no process left behind."""

import multiprocessing
import os
import subprocess
import sys

import psutil
import pytest
import torch
from support.small_runs import pictures, write_folder

from hnnlib.datasets import feeding
from hnnlib.datasets.batches import Loader, in_order, seeded_generator
from hnnlib.datasets.data import Split, send
from hnnlib.datasets.images import ImageFiles, list_images
from hnnlib.errors import DataError, MissingDataError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has workers")
CPU = torch.device("cpu")


@pytest.fixture
def split(tmp_path):
    paths = list_images(write_folder(tmp_path, *pictures(40)))
    return Split(ImageFiles(paths, 6, jitter=0.4), torch.arange(40))


def use_workers(monkeypatch, count):
    monkeypatch.setattr(feeding, "_BEFORE_WORKERS", 1)
    monkeypatch.setattr(feeding, "_workers", lambda: count)


def workers():
    return multiprocessing.active_children()


@pytest.mark.parametrize("count", [0, 2])
def test_an_epoch_is_its_batches_read_one_by_one(split, monkeypatch, count):
    use_workers(monkeypatch, count)
    loader, generator = Loader(split, 4, CPU, augment=True), seeded_generator(0)
    expected = [(split.read(i, generator), i) for i in loader.epoch_indices(generator)]
    state, most = torch.get_rng_state(), 0
    for batch, (x, y) in zip(loader.epoch(seeded_generator(0)), expected, strict=True):
        assert batch.x.equal(x) and batch.y.equal(y)
        most = max(most, len(workers()))
    assert most == count and not workers()
    assert torch.get_rng_state().equal(state)


def test_a_callers_own_draws_do_not_depend_on_the_workers(split, monkeypatch):
    def epoch(count):
        use_workers(monkeypatch, count)
        generator = seeded_generator(0)
        batches = Loader(split, 4, CPU, augment=True).epoch(generator)
        return torch.cat([batch.x + torch.rand((), generator=generator) for batch in batches])

    assert epoch(0).equal(epoch(2))


def test_a_short_pass_starts_no_worker_and_an_abandoned_one_leaves_none(split, monkeypatch):
    monkeypatch.setattr(feeding, "_workers", lambda: 2)
    assert not any(workers() for _ in in_order(split, CPU, 4))
    use_workers(monkeypatch, 2)
    batches = in_order(split, CPU, 4)
    assert [(next(batches), len(workers()))[1] for _ in range(2)] == [0, 2]
    del batches
    assert not workers()


@pytest.mark.parametrize(
    ("damage", "kind", "message"),
    [
        (
            lambda path: os.truncate(path, 0),
            DataError,
            "Cannot read the image {}: the file is empty.",
        ),
        (os.remove, MissingDataError, "The image {} does not exist, or is not a file."),
    ],
)
def test_a_workers_error_keeps_its_plain_message(split, monkeypatch, damage, kind, message):
    use_workers(monkeypatch, 2)
    damage(split.inputs.paths[20])
    with pytest.raises(kind) as caught:
        list(in_order(split, CPU, 4))
    assert str(caught.value) == message.format(split.inputs.paths[20])
    assert not workers()


def test_ranks_and_a_grids_workers_share_the_cpus(monkeypatch):
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
    monkeypatch.setattr(feeding.joblib, "cpu_count", lambda: 12)
    assert feeding._workers() == 12
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert feeding._workers() == 3
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: "a grid")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    assert feeding._workers() == 5


@pytest.mark.slow
def test_workers_do_not_outlive_a_killed_process(split, tmp_path):
    script = f"""
import torch
from hnnlib.datasets import batches, data, feeding, images
feeding._BEFORE_WORKERS, feeding._workers = 1, lambda: 2
files = images.ImageFiles(images.list_images({str(tmp_path)!r}), 6)
feed = batches.in_order(data.Split(files, torch.arange(40)), torch.device("cpu"), 4)
next(feed), next(feed), print(flush=True), input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.readline()
        assert len(psutil.Process(process.pid).children()) == 2
        process.kill()
        process.communicate(timeout=60)  # the workers hold its output open until they end


def test_a_gpu_is_sent_pinned_memory_and_not_waited_for(monkeypatch):
    class Pinned:
        def to(self, device, non_blocking=False):
            return device, non_blocking

    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda _: Pinned())
    assert send(torch.ones(2), "cuda:1") == ("cuda:1", True)
    assert send(torch.ones(2), "meta").is_meta
