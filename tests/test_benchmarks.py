"""The benchmarks at toy sizes. No time is judged here."""

import shutil
from types import SimpleNamespace

import geoopt
import numpy as np
import pytest
import torch

from benchmarks import (
    arms,
    defaults,
    epoch,
    gpu,
    graphs,
    hessian,
    kernels,
    learner,
    mlr,
    small_data,
    spectrum,
    wordnet,
    wordnet_embedding,
)
from hnnbook import costs, meters
from hnnbook.chapter import Chapter
from hnnbook.meters import peak_tensor_bytes
from hnnbook.winograd import resnet
from hnnlib import CurvatureLearner
from hnnlib.experiments.executors import timing
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.views import load_data

DIGITS = {"dataset": "digits", "train_size": 60, "batch_size": 16}


def test_the_peak_counts_tensors_that_are_alive_together():
    def work():
        torch.empty(5000, dtype=torch.uint8)
        return torch.empty(4000, dtype=torch.uint8), torch.empty(3000, dtype=torch.uint8)

    assert peak_tensor_bytes(work) == 7000


@pytest.mark.slow
def test_every_side_of_every_pair_is_measured():
    result = mlr.measure(((4, 3, 5),), rounds=1, backend="aot_eager")
    (shape,), (tenfold,) = result["shapes"], result["tenfold"]
    assert set(shape["seconds"]) >= {
        "hnnlib",
        "hypll",
        "geoopt",
        "hnnlib_compiled",
        "hypll_compiled",
    }
    assert 1 < tenfold["peak_bytes"]["many"] / tenfold["peak_bytes"]["few"] <= 10
    assert set(epoch.measure(DIGITS, rounds=1)["seconds"]) == {"bare", "loop"}
    (network,) = learner.measure(DIGITS, {"mlp": 1})["networks"]
    assert set(network["seconds"]) == set(learner.ARMS)
    assert min(network["peak_bytes"].values()) > 3 * 4 * 64 * 128  # weights, gradients, momentum


@pytest.mark.slow
def test_an_update_of_c_counts_once_in_its_learners_default_period(monkeypatch, tmp_path):
    shares, update = {"sgd": 0, "sam": 0}, CurvatureLearner.update
    clock = SimpleNamespace(updates=0, perf_counter=lambda: clock.updates)

    def counted(self, *batches):
        clock.updates += 1
        return update(self, *batches)

    monkeypatch.setattr(CurvatureLearner, "update", counted)
    for method in ("paper", "learned"):
        settings = DIGITS | {"method": method}
        step = meters.stepper(settings, load_data(make_plan(settings), meters.CPU)[0])
        clock.updates = 0
        for _ in range(40):
            step()
        shares[method] = clock.updates / 40

    monkeypatch.setattr(timing, "time", clock)
    chapter = Chapter(profile="quick", results_dir=tmp_path)
    seconds, peaks = (chapter.runs(item).groupby("method").cost for item in ("table13", "table14"))
    assert shares.pop("learned") == 1 / 10
    methods = "C-HNNs", "SAM+C-HNNs", "Ours+C-HNNs"
    for method, share in zip(methods, shares.values(), strict=True):
        assert list(seconds.get_group(method)) == [share] * costs.ROUNDS
    assert peaks.max()["Ours+C-HNNs"] > peaks.max()["C-HNNs"]


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("g++") is None, reason="there is no g++")
def test_only_one_side_of_the_kernels_benchmark_uses_them(tmp_path, monkeypatch):
    passes = []
    monkeypatch.setattr(resnet, "_track", lambda *_: passes.append(1))
    images = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype="uint8")
    np.savez(tmp_path / "noise.npz", x=images, y=[0, 1] * 10)
    found = kernels.measure({"dataset": tmp_path / "noise.npz", "batch_size": 2}, rounds=3)
    assert list(map(len, found["seconds"].values())) == [3, 3]
    assert len(passes) == 3 + 2  # with the two that warm up


@pytest.mark.slow
def test_the_three_libraries_measure_the_same_hessian():
    settings = DIGITS | {"backbone": "convnet_tiny", "epochs": 1}
    found = spectrum.measure(settings, k=4)["eigenvalues"]
    assert found["hnnlib"] == pytest.approx(found["curvlinops"], rel=1e-3)
    assert 0.5 < found["pyhessian"][0] / found["hnnlib"][0] < 1.001  # it stops early, from below
    assert list(map(len, hessian.measure(settings, rounds=2)["seconds"].values())) == [2] * 5


def test_the_defaults_and_their_baseline_both_solve_an_easy_table(monkeypatch):
    monkeypatch.setattr(defaults, "ARMS", {"default": {}})
    name = "One column, synthetic"
    (found,) = defaults.measure({name: small_data.TUNED_ON[name]}, splits=[0])["sets"]
    (split,) = found["splits"]
    assert (split["samples"], split["features"], split["classes"]) == (300, 1, 5)
    assert split["accuracy"].pop("majority") == pytest.approx(20)
    assert min(split["accuracy"].values()) >= 98


def test_wordnet_is_read_as_every_pair_of_a_noun_and_an_ancestor(tmp_path):
    (tmp_path / "data.noun").write_text(
        "  1 The licence\n"
        "00000010 03 n 01 thing 0 001 ~ 00000020 n 0000 | not @ 00000030\n"
        "00000020 03 n 01 dog 0 002 @ 00000010 n 0000 ~i 00000030 n 0000 | barks\n"
        "00000030 03 n 01 Laika 0 001 @i 00000020 n 0000 | flew\n"
    )
    (tmp_path / "index.noun").write_text("dog n 2 1 @ 2 0 00000020 00000010\n")
    pairs, words = wordnet_embedding.read_nouns(tmp_path)
    assert (pairs.tolist(), words) == ([[1, 0], [2, 0], [2, 1]], {"dog": 1})


def test_the_embeddings_distance_is_geoopts():
    x, y = 0.2 * torch.randn(2, 5, 3, dtype=torch.float64).tanh()
    expected = geoopt.PoincareBall().double().dist(x, y)
    torch.testing.assert_close(wordnet_embedding.distance(x, y), expected, atol=1e-6, rtol=0)


def test_only_a_curved_head_cuts_off_a_subtree_that_an_arc_bounds():
    generator = torch.Generator().manual_seed(0)
    tangents = 1.5 * torch.randn(3000, 2, generator=generator)
    points = geoopt.PoincareBall().expmap0(tangents).detach()
    # This circle meets the rim at right angles, so it is a hyperplane of the ball.
    labels = ((points - torch.tensor([1.25, 0])).norm(dim=1) < 0.75).long()
    flat, curved = (
        wordnet.train(tangents, labels, 150, wordnet.ARMS[arm], 0, 0.1)["test"]
        for arm in ("c = 0", "c = 1")
    )
    assert flat < 85 < 95 < curved


def test_each_arm_gets_its_best_learning_rate_on_validation_or_else_the_learners():
    def train(arm, seed, lr):
        return {"validation": -abs(lr - 0.4 * arm.c), "test": lr + seed}

    found = arms.compare(train, arms.rivals(0.25) | arms.changed({"Other": {"lr": 0}}), 0.1)
    assert {name: arm["lr"] for name, arm in found.items()} == {
        **dict.fromkeys([arms.LEARNER, "c trained like a weight", "c always rises", "Other"], 0.4),
        "c = 0.25": 0.1,
    }
    assert [run["test"] for run in found["Other"]["seeds"]] == [0.4, 1.4, 2.4]


def test_link_prediction_finds_the_held_out_links_of_a_ring_and_draws_none_as_a_non_link():
    nodes = torch.arange(100)
    links = torch.cat([torch.stack([nodes, (nodes + gap) % 100], 1) for gap in (1, 2)])
    x = torch.view_as_real(torch.polar(torch.ones(100), nodes * torch.pi / 50))
    apart = graphs.non_links(links, 100).diff() % 100
    assert (apart.min(), apart.max()) == (3, 97)
    fixed, joint = (
        graphs.train(x, links, True, 2, 30, arm, 0, 0.03)
        for arm in (arms.Arm(), arms.Arm(joint=True))
    )
    assert fixed["test"] > 90 and fixed["c"] == [1, 1] and 1 not in joint["c"]


@pytest.mark.slow
def test_the_bare_loop_of_the_gpu_benchmark_is_timed_beside_each_arm():
    small = {"backbone": "convnet_tiny", "batch_size": 4, "precision": "float32", "device": "cpu"}
    some = {name: gpu.ARMS[name] for name in ("eager", "paper")}
    seconds = gpu.measure(gpu.SETTINGS | small, some, rounds=2)["seconds"]
    assert list(seconds) == ["bare", *some] and {len(each) for each in seconds.values()} == {2}
