"""What a grid does once a failed capture or a CUDA error has spoilt a process."""

import os
import time
from dataclasses import dataclass

import pytest
from support.small_runs import small

import hnnlib
from hnnlib.errors import CaptureError
from hnnlib.experiments.executors import grids, jobs, pool, timing
from hnnlib.experiments.training import replay

pytestmark = pytest.mark.slow


def job_that_spoils(is_faulty):
    """Its class is local, so that it is sent whole to a worker, where the fault is planted."""

    @dataclass(frozen=True)
    class Spoiling(jobs.Job):
        def plan(self, sources):
            assert replay.process_is_sound(), "a spoilt process was used again"
            if is_faulty(self):
                replay._capture_has_failed = True
                raise CaptureError(f"process {os.getpid()}")
            return super().plan(sources)

    return Spoiling


def test_a_failed_capture_is_trained_eagerly_in_a_new_process(tmp_path, monkeypatch):
    faulty = job_that_spoils(lambda job: job.execution.capture != "off" and job.settings.seed == 0)
    monkeypatch.setattr(grids, "Job", faulty)
    monkeypatch.setattr(replay, "can_capture", lambda device: True)
    seen, settings = [], small(tmp_path, capture="auto")
    with pytest.warns(RuntimeWarning, match="will be trained without one"):
        runs = hnnlib.run_grid([{"seed": 0}, {"seed": 1}], on_trained=seen.append, **settings)
    assert [run.settings["seed"] for run in runs] == [0, 1] and seen == runs[::-1]
    assert {run.status for run in runs} == {"completed"} and replay.process_is_sound()


def test_a_grid_leaves_its_own_process_once_that_is_spoilt(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "_capture_has_failed", False)
    monkeypatch.setattr(grids, "Job", job_that_spoils(lambda job: job.settings.seed == 0))
    with pytest.warns(RuntimeWarning, match="1 of 2 runs failed"):
        first, second = hnnlib.run_grid([{"seed": 0}, {"seed": 1}], **small(tmp_path))
    assert first.message.endswith(f"process {os.getpid()}") and second.status == "completed"


def test_an_estimate_outlives_a_failed_capture(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "Job", job_that_spoils(lambda job: job.execution.capture != "off"))
    monkeypatch.setattr(replay, "can_capture", lambda device: True)
    (entry,) = hnnlib.dry_run([small(tmp_path, capture="auto")]).entries
    assert entry.status == "to train" and entry.seconds > 0 and replay.process_is_sound()


def test_a_worker_that_grows_is_kept():
    def hold(megabytes):
        os.held = b"x" * (megabytes << 20)  # as a GPU's kernels stay in memory
        time.sleep(1.1)  # loky looks for a leak once a second
        return os.getpid()

    worker = pool.Worker()
    try:
        assert len({worker.call(hold, megabytes) for megabytes in (0, 400, 0)}) == 1
    finally:
        worker.stop()
