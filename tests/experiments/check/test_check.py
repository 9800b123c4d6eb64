import subprocess
import sys
from typing import get_args

import pytest
import torch
from support import fake_graphs

from hnnlib.__main__ import main
from hnnlib.errors import SettingsError
from hnnlib.experiments.check import self_check, trials
from hnnlib.experiments.diagnostics import DIAGNOSTICS
from hnnlib.experiments.planning.settings import Method
from hnnlib.experiments.training import replay
from hnnlib.experiments.training.trainer import StageTrainer
from hnnlib.nn import HyperbolicHead
from hnnlib.objectives.registry import OBJECTIVES
from hnnlib.optim.hypergradients import Hypergradient

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_command_passes_and_leaves_only_its_report(device, tmp_path):
    command = [sys.executable, "-m", "hnnlib", "check", f"device={device}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (report,) = tmp_path.iterdir()
    assert report.read_text("utf-8") == done.stdout and torch.__version__[:4] in done.stdout
    titles = [f"method={name}" for name in get_args(Method)]
    titles += [f"objective={name}" for name in OBJECTIVES]
    titles += [f"diagnostic {name.rstrip(':')}" for name in DIAGNOSTICS]
    for title in [*titles, "resuming", "image files", "precision=float16"]:
        assert f"ok    {title}:" in done.stdout


def wrong_gradient(monkeypatch):
    forward = HyperbolicHead.forward

    def faulty(head, features):
        if features.dtype == torch.float32:  # the same values, with a tenth more slope
            features = features + 0.1 * (features - features.detach())
        return forward(head, features)

    monkeypatch.setattr(HyperbolicHead, "forward", faulty)


def wrong_hypergradient(monkeypatch):
    def faulty(result):
        value = result.validation + result.sharpness
        return -value if value.dtype == torch.float32 else value

    monkeypatch.setattr(Hypergradient, "value", property(faulty))


def forgotten_momentum(monkeypatch):
    restore = StageTrainer.restore
    monkeypatch.setattr(
        StageTrainer, "restore", lambda *given: (restore(*given), given[0].optimizer.state.clear())
    )


def stale_graph(monkeypatch):
    fake_graphs.install(monkeypatch)
    monkeypatch.setattr(trials, "can_capture", replay.can_capture)
    monkeypatch.setattr(fake_graphs.Graph, "replay", lambda graph: None)


@pytest.mark.parametrize(
    ("plant", "title"),
    [
        (wrong_gradient, "method=sgd"),
        (wrong_hypergradient, "method=learned"),
        (forgotten_momentum, "resuming"),
        (stale_graph, "capture=graph, method=learned"),
    ],
)
def test_it_fails_on_a_planted_fault(plant, title, tmp_path, monkeypatch):
    every, report = trials.every_trial, tmp_path / "report.txt"
    monkeypatch.setattr(trials, "every_trial", lambda *given: {title: every(*given)[title]})
    plant(monkeypatch)
    with pytest.raises(SystemExit, match="1"):
        main(["check", "device=cpu", f"report={report}"])
    assert f"FAIL  {title}: ArithmeticError: errors of" in report.read_text("utf-8")


def test_every_captured_trial_passes_on_a_sound_graph(tmp_path, monkeypatch):
    graphs = fake_graphs.install(monkeypatch)
    monkeypatch.setattr(trials, "can_capture", replay.can_capture)
    for title, trial in trials.every_trial(torch.device("cpu"), tmp_path).items():
        if title.startswith("capture=graph"):
            graphs.clear()
            assert trial().startswith("errors of") and graphs[0].replays > 2, title


def test_a_part_can_be_run_alone(tmp_path):
    report = tmp_path / "report.txt"
    assert self_check("cpu", report, only="method=sgd")
    assert "ok    method=sgd" in report.read_text("utf-8") and "0 of 2 " in report.read_text(
        "utf-8"
    )
    with pytest.raises(SettingsError, match="They are: method=sgd; "):
        self_check("cpu", report, only="birds")


def test_an_unknown_option_is_named():
    with pytest.raises(SettingsError, match="device, report and only, not epochs"):
        main(["check", "epochs=3"])
