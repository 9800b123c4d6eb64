"""A captured run against an eager one. Without a GPU, `fake_graphs` plays CUDA's part."""

import inspect
from collections import Counter
from functools import partial

import pytest
import torch
from pytest import approx
from support import fake_graphs
from support.small_runs import small, write_npz

import hnnlib
from hnnlib.datasets.batches import Batch
from hnnlib.errors import CaptureError, SettingsError
from hnnlib.experiments.training import replay
from hnnlib.experiments.training.trainer import StageTrainer

LEARNED = {"geometry": "clipped", "method": "learned", "learner_options": {"every": 2}}
EPISODES = {"ways": 2, "queries": 2, "epoch_episodes": 6, "test_episodes": 2, "batch_size": 2}
#: With the number of graphs that each needs.
RUNS = {
    "sgd": ({}, 1),
    "adam": ({"method": "sam", "optimizer": "adam"}, 1),
    "learned": (LEARNED | {"backbone": "convnet_tiny", "balls": 2}, 2),
    "paper": (LEARNED | {"method": "paper"}, 2),
    "joint": ({"geometry": "hnn", "method": "joint"}, 2),
    "float16": (LEARNED | {"precision": "float16"}, 2),
    "bfloat16": (LEARNED | {"precision": "bfloat16"}, 2),
    "economy": (LEARNED | {"economy": True, "epochs": 11, "batch_size": 4}, 3),
    "drw": ({"objective": "drw", "imbalance": 2, "objective_options": {"defer": 0.4}}, 2),
    "ldam": (LEARNED | {"objective": "ldam", "objective_options": {"defer": 0}}, 2),
    "gcl": (LEARNED | {"objective": "gcl"}, 2),
    "glmc": (LEARNED | {"objective": "glmc"}, 2),
    "maml": (LEARNED | EPISODES | {"objective": "maml"}, 2),
}


def events(run):
    """Rounding decides whether a short solve counts as converged."""
    counts = Counter(run.details["counts"])
    return counts + Counter(truncated=counts.pop("converged", 0))


def compare(folder, changes, capture, tolerance, **shared):
    if "ways" in changes:
        write_npz(folder, count=120, classes=20)
    settings = small(folder, **{"epochs": 5, "recompute": True} | shared | changes)
    eager, captured = (hnnlib.run(**settings, capture=value) for value in ("off", capture))
    assert captured.id == eager.id and events(captured) == events(eager)
    for curve in ("train_loss", "val_nll", "c"):
        assert captured.curves[curve] == approx(eager.curves[curve], rel=tolerance, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_replayed_run_is_the_eager_one(name, tmp_path, monkeypatch):
    graphs, (changes, expected) = fake_graphs.install(monkeypatch), RUNS[name]
    compare(tmp_path, changes, "graph", 1e-3)
    assert len(graphs) == expected and max(graph.replays for graph in graphs) > 2


def test_torch_takes_the_arguments_in_the_order_that_they_are_given():
    names = list(inspect.signature(torch.cuda.graph).parameters)
    assert names[:4] == ["cuda_graph", "pool", "stream", "capture_error_mode"]


@pytest.mark.cuda
@pytest.mark.parametrize("capture", ["graph", "compiled"])
@pytest.mark.parametrize("name", RUNS)
def test_a_cuda_graph_gives_the_eager_run(name, capture, tmp_path):
    compare(tmp_path, {"precision": "float32"} | RUNS[name][0], capture, 5e-2, device="cuda")


@pytest.mark.slow
def test_a_cpu_compiles_the_step_and_says_that_it_captures_nothing(tmp_path, monkeypatch):
    compiled, compile_ = [], torch.compile

    def traced(module, **options):
        compiled.append(module)
        return compile_(module, backend="aot_eager", fullgraph=True, **options)

    monkeypatch.setattr(torch, "compile", traced)
    with pytest.warns(UserWarning, match="No graph is captured on cpu"):
        compare(tmp_path, LEARNED, "compiled", 1e-3)
    assert len(compiled) == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"objective": "emlc"}, "objective='emlc'"),
        ({"objective": "genkl"}, "objective='genkl'"),
        (LEARNED | {"learner_options": {"estimator": "exact"}}, "the estimator 'exact'"),
    ],
)
def test_what_cannot_be_replayed_is_refused_by_name(changes, cause, tmp_path):
    with pytest.raises(SettingsError, match=f"cannot replay a step with {cause}"):
        hnnlib.run(**small(tmp_path, **changes), capture="graph")


@pytest.mark.parametrize(("objective", "expected"), [("ce", 1), ("genkl", 0)])
def test_auto_captures_what_it_can(objective, expected, tmp_path, monkeypatch):
    graphs = fake_graphs.install(monkeypatch)
    hnnlib.run(**small(tmp_path, objective=objective), capture="auto")
    assert len(graphs) == expected


def test_a_failed_capture_is_named_and_marks_its_process(monkeypatch):
    fake_graphs.install(monkeypatch)
    step = replay.Replayed(lambda x: x.item(), torch.device("cpu"))
    assert [step(torch.ones(())) for _ in range(replay.WARM_UP_CALLS)] == [1, 1, 1]
    assert replay.process_is_sound()
    with pytest.raises(CaptureError, match=r"cannot be captured.*capture='off'"):
        step(torch.ones(()))
    assert not replay.process_is_sound() and replay.torch.cuda.current_stream(0).was_restored


def test_every_shape_of_model_is_compiled(monkeypatch):
    graphs = []

    def counted(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counted))
    for width in range(1, 13):
        replay.compiled(torch.nn.Linear(width, 2))(torch.ones(width))
    assert len(graphs) == 12


@pytest.mark.slow
def test_replayed_steps_that_sam_skips_give_its_warning(tmp_path, monkeypatch):
    graphs, step = fake_graphs.install(monkeypatch), StageTrainer.step

    def every_fifth_fails(trainer, batch, position):
        factor = torch.nan if trainer.sam.steps % 5 == 4 else 1.0
        step(trainer, Batch(batch.x * factor, batch.y, batch.extra), position)
        return torch.ones(())  # a loss of NaN would end the run

    monkeypatch.setattr(StageTrainer, "step", every_fifth_fails)
    with pytest.warns(RuntimeWarning, match="skipped many steps"):
        run = hnnlib.run(**small(tmp_path, method="sam", epochs=10, batch_size=4), capture="graph")
    assert run.details["counts"]["skipped_steps"] == run.details["steps"] // 5
    assert graphs[0].replays > 90
