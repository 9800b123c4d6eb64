import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import two_ranks
from support.small_runs import small, write_npz

import hnnlib
from hnnlib.objectives.registry import OBJECTIVES

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ranks")]


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "PYTHONPATH": str(Path(two_ranks.__file__).parents[1]),
    }
    command = [*launcher, *loopback, "-m", *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            output, _ = process.communicate(timeout=600)
        finally:
            process.terminate()  # after a deadlock, torchrun then stops its ranks
    assert process.returncode == 0
    return output


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    write_npz(folder)
    (folder / "many").mkdir()
    write_npz(folder / "many", count=120, classes=20)
    torchrun(two_ranks.__name__, folder)
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [torch.load(folder / f"rank {rank}.pt", weights_only=True) for rank in (0, 1)]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("name", two_ranks.RUNS)
def test_weights_and_curvature_agree_after_every_step(ranks, name):
    first, second = (rank[name] for rank in ranks)
    assert first["run"] == second["run"] and first["run"]["status"] == "completed"
    assert first["provenance"]["ranks"] == 2
    assert not torch.equal(first["steps"][0], first["steps"][-1])
    assert_identical(first["steps"], second["steps"])
    assert_identical(first["final"], second["final"])  # with BatchNorm's buffers


def test_every_objective_was_run(ranks):
    run = {ranks[0][name]["run"]["settings"]["objective"] for name in two_ranks.RUNS}
    assert run == set(OBJECTIVES)


def test_the_curvature_is_learned(ranks):
    run = ranks[0]["learned"]["run"]
    assert run["results"]["c"] != run["settings"]["c"]


def test_without_batch_statistics_two_ranks_take_the_steps_of_one(folder, ranks):
    alone = hnnlib.run(**small(folder, **two_ranks.RUNS["plain"]))
    shared = ranks[0]["plain"]["run"]
    assert shared["id"] == alone.id and alone.provenance["ranks"] == 1
    assert shared["curves"]["train_loss"] == pytest.approx(alone.curves["train_loss"], rel=1e-4)


def test_only_rank_0_writes(folder):
    assert len(list((folder / "results 0").glob("*.json"))) == len(two_ranks.RUNS)
    assert len(list((folder / "results 0").rglob("*.safetensors"))) == 1
    assert not (folder / "results 1").exists() and not (folder / "resumed 1").exists()


def test_every_rank_resumes_from_rank_0s_checkpoint_and_reads_its_record(ranks):
    for rank in ranks:
        assert rank["resumed"]["run"] == rank["read"] == rank["learned"]["run"]
        assert_identical(rank["resumed"]["steps"], rank["learned"]["steps"][3:])


def test_every_rank_gets_the_error(ranks):
    for damaged, different, grid in (rank["errors"] for rank in ranks):
        assert "is damaged" in damaged and "differ" in different and "without it" in grid


def sam_by_hand(weight):
    """Each rank climbs its own gradient, and the gradients up there are averaged."""
    gradients = []
    for x in two_ranks.SAMPLES:
        ascent = (weight @ x) * x
        gradients.append(((weight + 0.5 * ascent / ascent.norm()) @ x) * x)
    return weight - 0.01 * sum(gradients) / 2


def test_sam_perturbs_locally_syncs_once_and_skips_together(ranks):
    assert_identical(ranks[0]["sam"], ranks[1]["sam"])
    weights, syncs, skipped = zip(*ranks[0]["sam"], strict=True)
    once = sam_by_hand(torch.ones(2))
    torch.testing.assert_close(weights, (once, once, once, sam_by_hand(once)))
    assert (syncs, skipped) == ((1, 2, 3, 4), (0, 1, 2, 2))


def test_the_command_runs_under_torchrun(tmp_path):
    settings = small(tmp_path, save_model=True)
    summary = json.loads(torchrun("hnnlib", *(f"{k}={v}" for k, v in settings.items())))
    run = hnnlib.run(**settings)
    assert summary == {"id": run.id, "metrics": run.metrics, "model_path": str(run.model_path)}
    assert run.provenance["ranks"] == 2
