import json
import shutil
import traceback
from pathlib import Path

import pytest
import torch
from pytest import approx
from support.small_runs import small
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import hnnlib
from hnnbook.experiments import ITEMS
from hnnbook.listing import Parameters, list_runs
from hnnlib.backbones.classifier import Classifier
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning import plan
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.store.records import read_record

LEARNED = {"geometry": "clipped", "method": "learned", "learner_options": {"every": 2}}


@pytest.fixture
def with_gpu(monkeypatch):
    monkeypatch.setattr(plan, "has_bfloat16", lambda device: True)


def test_only_a_reduced_precision_is_part_of_a_name():
    names = [make_plan({"precision": p, "device": "cpu"}).id for p in ("auto", "float32")]
    names += [make_plan({"precision": p}).id for p in ("tf32", "bfloat16", "float16")]
    assert names[0] == names[1] and len(set(names)) == 4


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "bfloat16"),
        ({"rho": 0.005}, "tf32"),
        ({"rho": 0.005, "method": "sgd"}, "bfloat16"),
        ({"rho": 0.05, "adaptive_sam": True}, "tf32"),
        ({"backbone": "none"}, "float32"),
        ({"precision": "float16", "rho": 0.005}, "float16"),
    ],
)
def test_auto_on_a_gpu_spares_a_small_radius(with_gpu, settings, expected):
    assert make_plan(settings).settings.precision == expected


@pytest.mark.parametrize(("precision", "capture"), [("tf32", "auto"), ("float32", "off")])
def test_tf32_reaches_every_convolution_of_a_step_and_nothing_else(tmp_path, precision, capture):
    seen, backends = set(), torch.backends

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "convolution" in func.name():
                in_step = any(frame.name == "_step" for frame in traceback.extract_stack())
                flags = backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision
                seen.add((in_step, *flags, backends.cudnn.benchmark))
            return func(*args, **kwargs or {})

    settings = {"backbone": "convnet_tiny", "method": "paper", "precision": precision}
    settings |= {"epochs": 1, "max_epoch_steps": 2, "train_size": 100, "capture": capture}
    with Watch():
        hnnlib.run(**settings, results_dir=tmp_path)
    step = ("tf32", "ieee", True) if precision == "tf32" else ("ieee", "ieee", False)
    assert seen == {(True, *step), (False, "ieee", "ieee", step[-1])}


def test_the_book_has_the_same_runs_on_a_gpu(with_gpu):
    runs = (list_runs(item.experiment, Parameters())[0] for item in ITEMS.values())
    assert {make_plan(run.settings).settings.precision for run in runs} == {"float32"}


def test_a_released_record_says_what_its_device_trained_in(tmp_path):
    (path,) = (Path(__file__).parents[2] / "release/files/joint").glob("*.json")
    assert read_record(path).settings["precision"] == "float32"
    record, copied = json.loads(path.read_bytes()), Path(shutil.copy(path, tmp_path))
    copied.write_text(json.dumps(record | {"provenance": {"device": "cuda"}}))
    settings = record["settings"] | {"results_dir": tmp_path, "precision": "float32"}
    with pytest.warns(UserWarning, match="was trained in bfloat16"):
        assert hnnlib.run(**settings).settings["precision"] == "bfloat16"


@pytest.fixture
def dtypes(monkeypatch):
    """Of the features and the logits, in each of a model's passes."""
    seen, forward = [], Classifier.forward

    def watched(model, x):
        with model.backbone.register_forward_hook(lambda *call: seen.append([call[2].dtype])):
            logits = forward(model, x)
        seen[-1].append(logits.dtype)
        return logits

    monkeypatch.setattr(Classifier, "forward", watched)
    return seen


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    ("changes", "passes"),
    # The check's pass, six steps, and two passes in each of three updates by hnnlib's learner.
    [({}, 1 + 6), (LEARNED, 1 + 12 + 6), (LEARNED | {"method": "paper"}, 1 + 12)],
    ids=["sgd", "learned", "paper"],
)
def test_training_passes_are_reduced_and_nothing_else(tmp_path, dtypes, precision, changes, passes):
    exact = hnnlib.run(**small(tmp_path, **changes, lr=0.01))
    dtypes.clear()
    run = hnnlib.run(**small(tmp_path, **changes, lr=0.01), precision=precision)
    second_order = 9 * (run.settings["method"] == "paper" and precision == "bfloat16")
    overflowed = range(5 if precision == "float16" else 1)  # the check may try lower scales
    reduced = [pair[0] for pair in dtypes].count(getattr(torch, precision))
    assert reduced - passes - second_order in overflowed
    assert {pair[1] for pair in dtypes} == {torch.float32}
    assert run.settings["precision"] == precision
    if not run.details["counts"].get("skipped_steps"):
        assert run.curves["train_loss"] == approx(exact.curves["train_loss"], rel=0.05)


def test_a_callers_autocast_does_not_reach_a_run_or_a_measurement(tmp_path, dtypes):
    model, x = nn.Linear(3, 1), torch.randn(5, 3)
    with torch.autocast("cpu"):
        hnnlib.run(**small(tmp_path, diagnostics=["sharpness", "attacks"]))
        top = hnnlib.top_eigenvalues(lambda: model(x).square().sum(), [model.weight], 1)
    assert {dtype for pair in dtypes for dtype in pair} == {torch.float32}
    assert float(top) == approx(2 * float(torch.linalg.eigvalsh(x.T @ x)[-1]), rel=1e-5)


@pytest.mark.parametrize("fault", [torch.nan, 1e4, 1.8, 0.0, -1.0])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_faulty_kernel_stops_the_run_with_its_cause(tmp_path, monkeypatch, precision, fault):
    forward = nn.Linear.forward

    def faulty(layer, x):
        y = forward(layer, x)
        if y.requires_grad and y.dtype != torch.float32:
            y.register_hook(lambda gradient: fault * gradient)
        return y

    monkeypatch.setattr(nn.Linear, "forward", faulty)
    with pytest.raises(SettingsError, match=f"first gradient in {precision}.*'float32'"):
        hnnlib.run(**small(tmp_path, **LEARNED), precision=precision)
    assert not list((tmp_path / "results").glob("*.json"))


def test_bfloat16_with_a_small_radius_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="rounds much of rho=0.001 away"):
        hnnlib.run(**small(tmp_path, method="sam", rho=1e-3), precision="bfloat16")
