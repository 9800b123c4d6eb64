"""The loop's steps never wait for the device, and still know where a run went wrong."""

import pytest
import torch
from support.fake_graphs import Waits
from support.small_runs import small, write_npz
from tqdm import tqdm

import hnnlib
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.state import History
from hnnlib.experiments.training.trainer import StageTrainer
from hnnlib.experiments.training.views import load_data
from hnnlib.objectives.base import Stage
from hnnlib.objectives.registry import OBJECTIVES

OFTEN = {"geometry": "clipped", "backbone": "convnet_tiny", "learner_options": {"every": 1}}
EPISODES = {"ways": 2, "queries": 2, "epoch_episodes": 6, "test_episodes": 2, "batch_size": 2}
CASES = [
    *({"method": method} for method in ("sgd", "sam", "learned", "paper", "joint")),
    *({"method": "learned", "objective": name} for name in OBJECTIVES if name != "ce"),
    {"method": "learned", "optimizer": "adam", "adaptive_sam": True},
    {"method": "learned", "precision": "float16", "backbone": "mlp"},
]


def trainers(folder, changes, device):
    if OBJECTIVES[changes.get("objective", "ce")].episodic:
        write_npz(folder, count=120, classes=20)
        changes = changes | EPISODES
    plan = make_plan(small(folder, **OFTEN | changes))
    objective = make_objective(plan.settings, load_data(plan, device)[0], device)
    for stage in objective.stages():
        stage.begin()
        yield StageTrainer(objective, stage, make_stepping(plan.settings))


@pytest.mark.parametrize("changes", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_an_epoch_reads_no_value(changes, tmp_path):
    for trainer in trainers(tmp_path, changes, torch.device("cpu")):
        history = History(steps=1)  # past the check of the first gradient
        with Waits() as waits:
            trainer.train_epoch(0, history, tqdm(disable=True))
        assert waits.seen == [] and history.steps > 1


@pytest.mark.cuda
@pytest.mark.parametrize("changes", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_cuda_never_synchronises_between_two_steps(changes, tmp_path):
    def forbid():
        torch.cuda.set_sync_debug_mode("error" if next(steps) else "default")

    for trainer in trainers(tmp_path, changes, torch.device("cuda")):
        steps = reversed(range(trainer.steps_per_epoch))
        try:
            trainer.train_epoch(0, History(steps=1), tqdm(disable=True), forbid)
        finally:
            torch.cuda.set_sync_debug_mode("default")


def spoil(monkeypatch, passes, change):
    """Apply `change` to the loss in those training passes, counted from 1."""
    forward, calls = Stage.forward, []

    def spoilt(stage, batch):
        calls.append(None)
        return change(forward(stage, batch)) if len(calls) in passes else forward(stage, batch)

    monkeypatch.setattr(Stage, "forward", spoilt)


def with_infinite_slope(loss):
    return loss + (loss - loss.detach()).sqrt()


@pytest.mark.filterwarnings("ignore:Run .* diverged")
def test_a_run_diverges_at_the_very_step(tmp_path, monkeypatch):
    spoil(monkeypatch, {5}, lambda loss: loss + 2e6)  # the second step of three, in epoch 2
    run = hnnlib.run(**small(tmp_path))
    assert (run.divergence.step, run.details["steps"], run.curves["epoch"]) == (5, 5, [1])


def test_skipped_steps_are_counted_exactly(tmp_path, monkeypatch):
    spoil(monkeypatch, {1, 6, 7, 8}, with_infinite_slope)  # steps 1, 3 and 4
    run = hnnlib.run(**small(tmp_path, method="sam"))
    assert (run.status, run.details["counts"]) == ("completed", {"skipped_steps": 3})


@pytest.mark.filterwarnings("ignore:Run .* diverged")
def test_ten_skipped_steps_in_a_row_end_a_run(tmp_path, monkeypatch):
    spoil(monkeypatch, range(4, 99), with_infinite_slope)  # from step 2
    run = hnnlib.run(**small(tmp_path, method="sam", epochs=1, batch_size=4))
    assert (run.divergence.step, run.divergence.reason[:12]) == (11, "10 gradients")
