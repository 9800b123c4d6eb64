"""What Slurm is asked for, told by stand-ins for its commands, and jobs that are stopped."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import DelayedSubmission, JobPaths, UncompletedJobError
from support import doomed
from support.small_runs import pictures, small, substance, write_folder

import hnnlib
from hnnlib.errors import SettingsError
from hnnlib.experiments.executors import slurm
from hnnlib.experiments.executors.grids import product
from hnnlib.experiments.executors.jobs import Job
from hnnlib.experiments.planning.plan import make_plan

pytestmark = pytest.mark.filterwarnings("ignore:.* runs failed", "ignore:Setting .* is deprecated")

PARTITIONS = """\
main* 64 256000 (null)
gpu 64 256000 (null)
gpu 32 512000 gpu:h100:4(S:0-1)
gpu-small 4 12288 gpu:1
"""


class Cluster:
    """It numbers jobs from 1, keeps their scripts, and runs none."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "scripts").mkdir()
        keep = 'n=$(($(ls scripts | wc -l) + 1)); cp "$1" scripts/$n; echo Submitted batch job $n'
        self.answer(sbatch=keep, srun="", squeue="", scancel="echo $1 >> cancelled")
        self.answer(sinfo=f"printf '{PARTITIONS}'", scontrol="echo 'MaxArraySize   = 1001'")

    def answer(self, **commands):
        for name, script in commands.items():
            (self.folder / name).write_text(f"#!/bin/sh\ncd '{self.folder}'\n{script}\n")
            (self.folder / name).chmod(0o755)

    def submit(self, runs, parameters=None, **shared):
        """The options of each script that sbatch was given."""
        settings = small(self.folder, **shared)
        self.outcomes = hnnlib.run_grid(runs, executor="slurm", slurm=parameters, **settings)
        self.scripts = [path.read_text() for path in sorted(self.folder.glob("scripts/*"))]
        found = (re.findall(r"#SBATCH --([\w-]+)=(.*)", script) for script in self.scripts)
        return [{name: shlex.split(value)[0] for name, value in each} for each in found]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(slurm, "QUEUE_SECONDS", 0)
    return Cluster(tmp_path)


def resources(options):
    return {k: v for k, v in options.items() if re.match("cpus|gpus|gres|mem", k)}


ONE_CPU = {"cpus-per-task": "1"}
ONE_GPU = ONE_CPU | {"gpus-per-node": "1", "mem": "16GB"}


@pytest.mark.parametrize(
    ("device", "parameters", "asked"),
    [
        ("auto", {}, ONE_CPU),
        ("auto", {"slurm_partition": "gpu"}, ONE_GPU),
        ("auto", {"slurm_additional_parameters": {"partition": "main,gpu"}}, ONE_GPU),
        ("auto", {"slurm_partition": "gpu-small"}, ONE_GPU | {"mem": "12GB"}),
        ("cpu", {"slurm_partition": "gpu"}, ONE_CPU),
        ("cuda", {}, ONE_GPU),
        ("cuda:1", {}, ONE_GPU | {"gpus-per-node": "2"}),
        ("cuda", {"gpus_per_node": None, "mem_gb": None}, ONE_CPU),
        (
            "cuda",
            {"cpus_per_task": 3, "slurm_mem": "5G"},
            ONE_GPU | {"cpus-per-task": "3", "mem": "5G"},
        ),
        ("cuda", {"slurm_gres": "gpu:h100:1"}, ONE_CPU | {"gres": "gpu:h100:1", "mem": "16GB"}),
        ("cuda", {"slurm_gres": "tmp:9G"}, ONE_GPU | {"gres": "tmp:9G"}),
        (
            "cuda",
            {"slurm_additional_parameters": {"gpus": 1, "cpus-per-gpu": 2, "mem-per-cpu": "1G"}},
            {"gpus": "1", "cpus-per-gpu": "2", "mem-per-cpu": "1G"},
        ),
    ],
)
def test_a_job_asks_for_what_the_user_left_open(cluster, device, parameters, asked):
    (options,) = cluster.submit([{}], parameters, dataset="digits", device=device)
    assert resources(options) == asked


def test_runs_with_other_needs_go_into_other_arrays_and_come_back_in_order(cluster, tmp_path):
    files = {"dataset": write_folder(tmp_path / "birds", *pictures(30)), "image_size": 8}
    runs = [{}, files | {"device": "auto"}, {"seed": 1}, {"device": "cuda", "seed": 2}]
    plain, streamed, arrays = cluster.submit(runs, {"slurm_partition": "gpu"})
    assert resources(plain) == ONE_CPU and plain["array"] == "0-1%2"
    assert resources(streamed) == {"cpus-per-task": "8", "gpus-per-node": "1", "mem": "32GB"}
    assert resources(arrays) == ONE_CPU | {"gpus-per-node": "1"}
    assert "dependency" not in plain | streamed | arrays
    assert [run.message.split()[1] for run in cluster.outcomes] == ["1_0", "2", "1_1", "3"]
    *_, capped = cluster.submit([files], {"slurm_partition": "gpu-small"})
    assert resources(capped) == {"cpus-per-task": "4"}


@pytest.mark.parametrize(
    ("config", "arrays"),
    [
        ("echo 'MaxArraySize   = 3'", ["0-2%3", "0-1%2"]),
        ("echo 'MaxArraySize = 9\nSchedulerParameters = defer,max_array_tasks=4'", ["0-3%4", None]),
        ("echo 'MaxArraySize = 0'", [None] * 5),
        ("exit 1", ["0-4%5"]),
    ],
)
def test_arrays_are_no_longer_than_the_cluster_allows(cluster, config, arrays):
    cluster.answer(scontrol=config)
    assert [options.get("array") for options in cluster.submit(product(seed=range(5)))] == arrays


def test_arrays_take_turns_so_that_the_limit_holds_for_the_grid(cluster):
    cluster.answer(scontrol="echo 'MaxArraySize = 3'")
    parameters = {"slurm_array_parallelism": 2, "slurm_dependency": "afterok:99"}
    asked = cluster.submit(product(seed=range(8)), parameters)
    assert [(options["array"], options["dependency"]) for options in asked] == [
        ("0-2%2", "afterok:99"),
        ("0-2%2", "afterok:99,afterany:1"),
        ("0-1%2", "afterok:99,afterany:1,afterany:2"),
    ]


def test_a_refusal_cancels_the_arrays_before_it(cluster, tmp_path):
    once = "[ -e sent ] && echo QOSMaxSubmitJob >&2 && exit 1; touch sent; echo job 1"
    cluster.answer(scontrol="echo 'MaxArraySize = 2'", sbatch=once)
    with pytest.raises(SettingsError, match=r"Slurm refused the grid: (?s:.*)QOSMaxSubmitJob"):
        cluster.submit(product(seed=range(3)))
    assert (tmp_path / "cancelled").read_text().split() == ["1_0", "1_1"]


@pytest.mark.parametrize(
    ("parameters", "minutes", "notice"),
    [
        ({}, 60, 300),
        ({"timeout_min": 4}, 4, 60),
        ({"slurm_time": "04:00:00"}, 240, 300),
        ({"slurm_time": "90", "slurm_signal_delay_s": 600}, 90, 600),
        ({"slurm_time": "30:01"}, 31, 300),
        ({"time": "2-12"}, 3600, 300),
        ({"slurm_time": "0-1:30"}, 90, 300),
        ({"slurm_time": "UNLIMITED"}, 0, 0),
        ({"slurm_additional_parameters": {"time": "1-00:01:00"}}, 1441, 300),
    ],
)
def test_submitit_can_judge_a_time_limit_in_any_form(
    cluster, tmp_path, parameters, minutes, notice
):
    (options,) = cluster.submit([{}], parameters)
    assert (options["time"], options["signal"]) == (str(minutes), f"USR2@{notice}")
    paths = JobPaths(tmp_path / "results/slurm", "1")
    handler = SignalHandler(None, paths, DelayedSubmission.load(paths.submitted_pickle))
    handler._start_time -= 60 * minutes - notice
    assert handler.has_timed_out() and handler._delayed._timeout_countdown > 100


def test_slurm_python_starts_the_jobs(cluster):
    cluster.submit(product(seed=[0, 1]), {"slurm_python": "apptainer exec image.sif python"})
    assert " apptainer exec image.sif python -u -m submitit" in cluster.scripts[0]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"slurm_nodes": 2}, "torchrun"),
        ({"nodes": 1, "slurm_tasks_per_node": 2}, "torchrun"),
        ({"slurm_ntasks_per_node": 2}, "torchrun"),
        ({"ntasks_per_node": 2}, "torchrun"),
        ({"slurm_additional_parameters": {"ntasks": "2"}}, "torchrun"),
        ({"slurm_additional_parameters": {"ntasks-per-node": 2}}, "torchrun"),
        ({"slurm_time": "4 hours"}, "4 hours.* is not valid"),
    ],
)
def test_faulty_parameters_submit_nothing(cluster, tmp_path, parameters, message):
    with pytest.raises(SettingsError, match=message):
        cluster.submit([{}], parameters)
    assert not list(tmp_path.glob("scripts/*"))


def stop(submission):
    return submission.function.checkpoint(*submission.args)


@pytest.mark.slow
def test_a_job_is_given_up_only_after_four_stops_in_a_row_without_progress(tmp_path):
    settings = small(tmp_path, epochs=9, checkpoint_seconds=0)
    submission = DelayedSubmission(slurm._Requeueable(), Job.of(make_plan(settings)))
    for _ in range(3):
        submission = stop(submission)
    with pytest.raises(UncompletedJobError, match="no progress"):
        stop(submission)
    doomed.kill(settings, step=6)
    for _ in range(4):
        submission = stop(submission)
    with pytest.raises(UncompletedJobError, match="no progress"):
        stop(submission)


#: A job's Python. Each attempt gets Slurm's signal at its sixth step, and so does a fork of it.
STOPPED = """
import os, runpy, signal, sys
from hnnlib.experiments.training.loop import StageTrainer

def step(*arguments, steps=[], inner=StageTrainer.step):
    steps.append(1)
    if len(steps) == 6:
        if (child := os.fork()) == 0:
            signal.raise_signal(signal.SIGUSR2)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        signal.raise_signal(signal.SIGUSR2)
    return inner(*arguments)

StageTrainer.step = step
sys.argv[1:] = sys.argv[-1:]
runpy.run_module("submitit.core._submit", run_name="__main__")
"""


@pytest.mark.slow
def test_a_run_that_advances_outlasts_four_time_outs(tmp_path):
    (tmp_path / "stopped.py").write_text(STOPPED)
    python = shlex.join([sys.executable, str(tmp_path / "stopped.py")])
    # submitit takes every signal in the last ten minutes for a time-out.
    parameters = {"cluster": "local", "local_python": python, "timeout_min": 5}
    parameters["local_max_num_timeout"] = slurm.DEFAULTS["slurm_max_num_timeout"]
    settings = small(tmp_path, epochs=9, checkpoint_seconds=0, recompute=True)
    (run,) = hnnlib.run_grid([{}], executor="slurm", slurm=parameters, **settings)
    assert run.status == "completed", run.message
    (log,) = tmp_path.glob("results/slurm/*.err")
    assert log.read_text().count("this job is timed-out") >= 4
    assert substance(run) == substance(hnnlib.run(**settings))


#: Slurm ends a job with SIGTERM to all its processes, which torch's workers do not survive.
LOADER = """
import os, torch
from hnnlib.experiments.executors import jobs, slurm
from hnnlib.experiments.planning.plan import make_plan

def execute(*_, **__):
    batches = iter(torch.utils.data.DataLoader(range(10**9), num_workers=1))
    next(batches)
    os.system(f"sh -c 'kill {os.getpid()} {batches._workers[0].pid}'")
    list(batches)

jobs.execute = execute
try:
    slurm._Requeueable()(jobs.Job.of(make_plan({})))
except SystemExit:
    print("no result")
"""


@pytest.mark.slow
def test_a_loader_that_slurm_terminates_leaves_no_failure_for_the_requeued_job():
    assert subprocess.check_output([sys.executable, "-c", LOADER], text=True) == "no result\n"
