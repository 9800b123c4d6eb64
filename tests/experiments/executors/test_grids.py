import os
import shutil
import threading
from contextlib import suppress

import psutil
import pytest
from support.small_runs import pictures, small, substance, write_folder

import hnnlib
from hnnlib.datasets import user
from hnnlib.errors import RunFailedError, SettingsError
from hnnlib.experiments import runner
from hnnlib.experiments.executors import pool, slurm
from hnnlib.experiments.executors.grids import Failure, product
from hnnlib.experiments.planning.plan import make_plan

#: It passes every check, and fails when its head is built.
FAULTY = {"geometry": "clipped", "dim": 5, "balls": 2}


def count_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


def test_product_refuses_a_bare_value():
    with pytest.raises(SettingsError, match=r"method=\['sam'\]"):
        product(method="sam", seed=[0])


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([{}, {"epoch": 1}], {}, r"Run 2 of the grid.*Did you mean 'epochs'"),
        ([{}, {"diagnostics": ["spectra"]}], {}, "Run 2 of the grid.*spectrum"),
        ({"seed": [0, 1]}, {}, "run 1 is 'seed'"),
        ([{}], {"workers": 0}, "workers=0"),
        ([{}], {"executor": "slurn"}, "Did you mean 'slurm'"),
        ([{}], {"slurm": {"timeout_min": 5}}, "needs executor='slurm'"),
        ([{}], {"executor": "slurm", "workers": 2}, "slurm_array_parallelism"),
        ([{}], {"executor": "slurm", "slurm": {"cluster": "local", "minutes": 5}}, "minutes"),
        ([{}], {"executor": "slurm", "slurm": {"nodes": 2}}, "torchrun"),
    ],
)
def test_all_is_checked_before_any_run_trains(tmp_path, runs, options, message):
    with pytest.raises(SettingsError, match=message):
        hnnlib.run_grid(runs, **options, **small(tmp_path))
    assert list(tmp_path.rglob("*.json")) == []


def test_equal_runs_train_once_and_keep_what_either_asks_for(tmp_path, monkeypatch):
    trained = count_calls(monkeypatch, runner, "train")
    runs = [{"save_model": True}, {"seed": 1}, {"seed": "0", "diagnostics": ["gradients"]}]
    first, other, same = hnnlib.run_grid(iter(runs), **small(tmp_path))
    assert len(trained) == 2 and first == same and other.settings["seed"] == 1
    assert first.model_path.exists() and list(first.diagnostics) == ["gradients"]


def test_recorded_runs_start_no_worker(tmp_path, monkeypatch):
    trained = hnnlib.run_grid(product(seed=[0, 1]), **small(tmp_path))
    monkeypatch.delattr(pool, "Worker")
    assert hnnlib.run_grid(product(seed=[0, 1]), workers=2, **small(tmp_path)) == trained


def test_a_failed_run_or_a_damaged_record_does_not_stop_the_grid(tmp_path):
    spoilt = hnnlib.run(**small(tmp_path, seed=1))
    (tmp_path / "results" / f"{spoilt.id}.json").write_text("")
    with pytest.warns(RuntimeWarning, match="2 of 3 runs failed"):
        faulty, damaged, sound = hnnlib.run_grid([FAULTY, {"seed": 1}, {}], **small(tmp_path))
    assert (faulty.status, faulty.settings["balls"], sound.status) == ("failed", 2, "completed")
    assert f"{spoilt.id}.json is damaged" in damaged.message
    with pytest.raises(RunFailedError, match="balls=2 must divide"):
        _ = faulty.metrics


def test_a_folder_is_read_once_a_grid_and_afresh_in_the_next(tmp_path, monkeypatch):
    folder = write_folder(tmp_path / "birds", *pictures(30))
    loads = count_calls(monkeypatch, user, "load_path")
    settings = small(tmp_path, dataset=folder, image_size=8, epochs=1)
    before = hnnlib.run_grid(product(seed=range(3)), **settings)
    assert len(loads) == 1
    shutil.copy(folder / "class 0/000.png", folder / "class 0/003.png")
    after = hnnlib.run_grid(product(seed=range(3)), **settings)
    assert len({run.id for run in before + after}) == 6


def kill_the_worker_that_trains(run_id, stop):
    while not stop.wait(0.1):
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                if any(file.path.endswith(f"{run_id}.lock") for file in child.open_files()):
                    return child.kill()


@pytest.mark.slow
def test_workers_give_the_same_records_and_are_replaced_when_killed(tmp_path):
    endless, stop, seen = product(epochs=[10**4], seed=[0, 1]), threading.Event(), []
    for settings in endless:
        run_id = make_plan(small(tmp_path, **settings)).id
        threading.Thread(target=kill_the_worker_that_trains, args=(run_id, stop)).start()
    try:
        with pytest.warns(RuntimeWarning, match="3 of 4 runs failed"):
            *killed, faulty, sound = hnnlib.run_grid(
                [*endless, FAULTY, {}], workers=2, on_trained=seen.append, **small(tmp_path)
            )
    finally:
        stop.set()
    assert all(isinstance(run, Failure) and "SIGKILL" in run.message for run in killed)
    assert "balls=2 must divide" in faulty.message
    assert sorted(run.id for run in seen) == sorted(run.id for run in (*killed, faulty, sound))
    here = hnnlib.run(**small(tmp_path, recompute=True))
    assert sound.id == here.id and sound.metrics == pytest.approx(here.metrics, rel=1e-4)
    assert sound.provenance["threads"] == max(1, here.provenance["threads"] // 2)


@pytest.mark.slow
def test_submitit_gives_the_same_records(tmp_path):
    with pytest.warns(RuntimeWarning, match="1 of 2 runs failed"):
        faulty, sound = hnnlib.run_grid(
            [FAULTY, {}], executor="slurm", slurm={"cluster": "local"}, **small(tmp_path)
        )
    assert "balls=2 must divide" in faulty.message
    assert sound == hnnlib.run(**small(tmp_path))
    assert substance(sound) == substance(hnnlib.run(**small(tmp_path, recompute=True)))


def test_a_job_that_dies_on_a_cluster_without_accounting_is_a_failure(tmp_path, monkeypatch):
    """With stand-ins for Slurm: the job is queued, the controller is away, the job is gone."""
    looks = tmp_path / "looks"
    answers = "*1) echo 7;; *[23]) exit 1"
    scripts = {
        "sbatch": "echo Submitted batch job 7",
        "srun": "",
        "squeue": f"echo >> '{looks}'; case $(wc -l < '{looks}') in {answers}; esac",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(slurm, "QUEUE_SECONDS", 0)
    with pytest.warns(RuntimeWarning, match="Job 7 ended with no result. Its log is .*7_0_log.err"):
        (dead,) = hnnlib.run_grid([{}], executor="slurm", **small(tmp_path))
    assert dead.status == "failed" and len(looks.read_text()) == 5


def test_each_trained_run_is_announced_once_and_a_recorded_one_is_not(tmp_path):
    hnnlib.run(**small(tmp_path, seed=0))
    seen, runs = [], product(seed=[0, 1, 2, 2])
    hnnlib.run_grid(runs, **small(tmp_path), on_trained=seen.append)
    assert sorted(run.settings["seed"] for run in seen) == [1, 2]
