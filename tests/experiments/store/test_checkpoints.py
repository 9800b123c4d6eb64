import errno
import fcntl
import itertools
import os
import re
import signal
import subprocess

import pytest
import torch
from safetensors.torch import load_file
from support import doomed
from support.small_runs import pictures, small, substance, write_folder

import hnnlib
from hnnlib.errors import RecordError, SettingsError
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.store import checkpoints
from hnnlib.experiments.store.checkpoints import pack, unpack
from hnnlib.experiments.training import loop

pytestmark = pytest.mark.slow

STEPS = 3  # in an epoch of `small`
LEARNED = {"geometry": "clipped", "method": "learned", "learner_options": {"every": 2}}
GENKL = {"teachers": 2, "teacher_epochs": 1, "finetune_epochs": 1}


def resumable(tmp_path, **changes):
    return small(tmp_path, **{"epochs": 3, "checkpoint_seconds": 0, "save_model": True} | changes)


def files(settings):
    return sorted(p for p in (settings["results_dir"] / "checkpoints").glob("*.*") if p.suffix)


def assert_as_if_never_killed(settings, tmp_path):
    resumed = hnnlib.run(**settings)
    whole = hnnlib.run(**settings | {"results_dir": tmp_path / "whole", "checkpoint_seconds": 60})
    assert resumed.status == "completed"
    assert substance(resumed) == substance(whole)
    torch.testing.assert_close(
        load_file(resumed.model_path), load_file(whole.model_path), rtol=0, atol=0
    )
    assert files(settings) == []
    return [attempt["step"] for attempt in resumed.provenance.get("earlier_attempts", [])]


@pytest.mark.parametrize(
    "changes",
    [
        LEARNED | {"backbone": "convnet", "diagnostics": ["gradients", "test_loss"]},
        LEARNED | {"optimizer": "adam", "economy": True},
        {"geometry": "hnn", "method": "joint"},
        LEARNED | {"objective": "emlc", "noise": 0.2},
    ],
    ids=["convnet", "adam", "joint", "emlc"],
)
def test_a_run_that_is_killed_twice_ends_bit_identical(tmp_path, changes):
    settings = resumable(tmp_path, **changes)
    doomed.kill(settings, step=STEPS + 1)
    doomed.kill(settings, step=STEPS + 1)
    assert assert_as_if_never_killed(settings, tmp_path) == [STEPS, 2 * STEPS]


@pytest.mark.parametrize(
    "changes",
    [
        {
            "objective": "gcl",
            "backbone": "convnet",
            "objective_options": {"classifier_epochs": 1},
            "diagnostics": ["gradients", "hyperbolicity"],
        },
        {"objective": "genkl", "objective_options": GENKL},
    ],
    ids=["gcl", "genkl"],
)
def test_a_run_of_several_stages_survives_a_kill_after_every_epoch(tmp_path, changes):
    settings = resumable(tmp_path, epochs=2, **LEARNED, **changes)
    epochs = {"gcl": 4, "genkl": 8}[changes["objective"]]
    for _ in range(epochs):
        doomed.kill(settings, write=2)
    assert len(set(assert_as_if_never_killed(settings, tmp_path))) == epochs


class Warned(BaseException):
    pass


@pytest.fixture
def warn_at(monkeypatch):
    """Sends Slurm's warning during a step. Its handler ends the run, as submitit's does."""

    def stop(*_):
        raise Warned

    def run_until(settings, last, place=(loop.StageTrainer, "step")):
        step, calls = getattr(*place), itertools.count(1)

        def warned(*arguments):
            if next(calls) == last:
                signal.raise_signal(signal.SIGUSR2)
            return step(*arguments)

        with monkeypatch.context() as patch, pytest.raises(Warned):
            patch.setattr(*place, warned)
            hnnlib.run(**settings)
        assert signal.getsignal(signal.SIGUSR2) is stop

    before = signal.signal(signal.SIGUSR2, stop)
    yield run_until
    signal.signal(signal.SIGUSR2, before)


@pytest.mark.parametrize(
    ("changes", "steps"),
    [
        ({"backbone": "resnet12", "image_size": 16, "batch_size": 8}, [2, 4]),  # it drops blocks
        (LEARNED | {"backbone": "convnet", "batch_size": 8}, [2, 4]),
        (LEARNED | {"objective": "glmc", "precision": "float16"}, [2, 4]),
        (LEARNED | {"objective": "genkl", "objective_options": GENKL}, [2, 4]),
        ({"objective": "emlc", "batch_size": 4, "objective_options": {"lookahead": 3}}, [3, 6]),
    ],
    ids=["dropout", "files", "float16", "genkl", "emlc"],
)
def test_a_signal_checkpoints_within_an_epoch(tmp_path, warn_at, changes, steps):
    settings = resumable(tmp_path, checkpoint_seconds=1e6, epochs=2, **changes)
    if "backbone" in changes:
        settings |= {"dataset": write_folder(tmp_path / "birds", *pictures()), "image_size": 16}
    warn_at(settings, 2), warn_at(settings, 2)
    assert assert_as_if_never_killed(settings, tmp_path) == steps


def test_a_signal_during_validation_waits_for_the_epochs_checkpoint(tmp_path, warn_at):
    settings = resumable(tmp_path, checkpoint_seconds=1e6)
    warn_at(settings, 2, (loop, "_validate"))
    assert assert_as_if_never_killed(settings, tmp_path) == [2 * STEPS]


def test_a_long_epoch_is_checkpointed_as_it_goes(tmp_path, monkeypatch):
    step, calls = loop.StageTrainer.step, itertools.count(1)
    settings = resumable(tmp_path, **LEARNED)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoints, "LEAST_INTERVAL", 0)
        patch.setattr(loop.StageTrainer, "step", lambda *a: 1 / (6 - next(calls)) and step(*a))
        hnnlib.run(**settings)
    assert assert_as_if_never_killed(settings, tmp_path) == [5]


def test_a_kill_amid_the_records_write_leaves_no_record(tmp_path):
    settings = resumable(tmp_path)
    doomed.kill(settings, write=5)  # after three checkpoints and the model
    assert list(settings["results_dir"].glob("*.json")) == []
    assert assert_as_if_never_killed(settings, tmp_path) == [3 * STEPS]


def test_a_diagnostic_that_missed_the_early_epochs_restarts_the_run(tmp_path):
    doomed.kill(resumable(tmp_path), step=STEPS + 1)
    assert assert_as_if_never_killed(resumable(tmp_path, diagnostics=["gradients"]), tmp_path) == []


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-1] + bytes([b[-1] ^ 1])],
    ids=["empty", "truncated", "one bit"],
)
def test_a_damaged_checkpoint_is_named(tmp_path, damage):
    settings = resumable(tmp_path)
    doomed.kill(settings, step=STEPS + 1)
    (path,) = files(settings)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RecordError, match=f"checkpoint {re.escape(str(path))} is damaged"):
        hnnlib.run(**settings)
    assert assert_as_if_never_killed(settings | {"recompute": True}, tmp_path) == []


def test_quick_runs_write_no_checkpoint(tmp_path):
    run = hnnlib.run(**small(tmp_path))
    assert [path.name for path in tmp_path.glob("results/[!.]*")] == [f"{run.id}.json"]


def test_git_ignores_checkpoints_and_models_in_any_repository(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    run = hnnlib.run(**resumable(tmp_path))
    doomed.kill(resumable(tmp_path, seed=1), write=2)
    command = ["git", "ls-files", "--others", "--exclude-standard", "results/*/*", "results/*.json"]
    seen = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert len(files(small(tmp_path))) == 2 and seen.split() == [f"results/{run.id}.json"]


def test_two_processes_that_ask_for_one_run_train_it_once(tmp_path):
    settings = resumable(tmp_path, epochs=20)
    # Only a process that takes a step is killed, so the second must wait for the record.
    first = doomed.start(settings)
    while first.is_alive() and not files(settings):
        first.join(0.01)
    second = doomed.start(settings, step=1)
    for process in (first, second):
        process.join()
        assert process.exitcode == 0
    assert assert_as_if_never_killed(settings, tmp_path) == []


def test_two_processes_share_a_folder_for_different_runs(tmp_path):
    runs = [resumable(tmp_path, epochs=10, seed=seed) for seed in (0, 1)]
    for process in [doomed.start(settings) for settings in runs]:
        process.join()
        assert process.exitcode == 0
    assert len(list(runs[0]["results_dir"].glob("*.json"))) == 2
    assert [assert_as_if_never_killed(settings, tmp_path) for settings in runs] == [[], []]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_locks_a_killed_runs_claim_blocks_nothing(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    settings = resumable(tmp_path)
    doomed.kill(settings, step=STEPS + 1)
    assert (settings["results_dir"] / f".{make_plan(settings).id}.lock").exists()
    monkeypatch.setattr(fcntl, "flock", refuse)
    assert assert_as_if_never_killed(settings, tmp_path) == [STEPS]


def test_an_unwritable_results_folder_fails_before_training(tmp_path, monkeypatch):
    monkeypatch.delattr(loop.StageTrainer, "step")
    (tmp_path / "results").touch()
    with pytest.raises(SettingsError, match=r"Cannot write to .*results"):
        hnnlib.run(**small(tmp_path))


def test_state_keeps_its_layout_and_refuses_objects():
    tensors = {}
    weight = torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    packed = pack({"weight": weight}, tensors)
    restored = unpack(packed, {name: tensor.contiguous() for name, tensor in tensors.items()})
    assert restored["weight"].stride() == weight.stride()
    with pytest.raises(TypeError, match="not a Linear"):
        pack([torch.nn.Linear(1, 1)], {})
