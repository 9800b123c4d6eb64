"""Models and checkpoints of format 1, from made-up values. Records are in test_records.py.

Users have such files. If a test here fails, add a migration and leave the literals as they are.
"""

import hashlib
from copy import deepcopy

import numpy as np
import pytest
import torch
from support.small_runs import small, write_format_1

import hnnlib
from hnnlib.backbones.registry import build_backbone
from hnnlib.errors import RecordError
from hnnlib.experiments.planning import plan
from hnnlib.experiments.training import loop

WEIGHTS = {
    "head.c": torch.tensor(0.25),
    "head.clip": torch.tensor(1.0),
    "head.normal": torch.tensor([[1.0, 0.0], [-1.0, 0.0]]),
    "head.shift": torch.tensor([[0.0, 0.0], [1.0, 0.0]]),
    "standardize.mean": torch.tensor([10.0, 0.0]),
    "standardize.scale": torch.tensor([0.1, 1.0]),
}
MODEL = {
    "id": "0123456789abcdef",
    "settings": {"dataset": "birds.csv"},
    "objective": "ce",
    "objective_options": {},
    "architecture": {
        "input_shape": [2],
        "num_classes": 2,
        "backbone": "none",
        "geometry": "clipped",
        "c": 1.0,
        "clip": 1.0,
        "dim": None,
        "balls": 1,
        "shift_scale": 0.1,
        "rescale_gradient": False,
    },
    "classes": ["robin", "wren"],
    "inputs": {"shape": [2], "kind": "raw", "feature_names": ["wing", "beak"]},
    "curvature": [0.25],
}


def write_model(folder, fields):
    tensors = {f"classifier.{name}": tensor for name, tensor in WEIGHTS.items()}
    return write_format_1(folder / "model.safetensors", "saved model", fields, tensors)


def test_a_model_predicts(tmp_path):
    model = hnnlib.load(write_model(tmp_path, MODEL))
    # On one line through the origin, a logit is 4⟨u − p, a⟩ whatever c is. Here u = ±0.5.
    expected = torch.tensor([[2.0, -1.6], [-2.0, 2.4]]).softmax(1)
    torch.testing.assert_close(model.predict_proba([[15, 0], [5, 0]]), expected)
    assert (model.predict({"beak": 0, "wing": 15}), float(model.c)) == (["robin"], 0.25)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backbone": "novel"}, "backbone='novel'.*Upgrade hnnlib"),
        ({"backbone": "frozen:novel"}, "cannot be built here: timm has no model 'novel'"),
        ({"num_classes": 3}, "is damaged .*does not fit its settings"),
    ],
)
@pytest.mark.slow
def test_a_model_that_cannot_be_built_says_why(tmp_path, change, message):
    with pytest.raises(RecordError, match=message):
        hnnlib.load(write_model(tmp_path, MODEL | {"architecture": MODEL["architecture"] | change}))


#: Hashes of the names and shapes under which each backbone's weights are saved.
LAYOUTS = {
    "mlp": "90afefccb343",
    "convnet": "51c211bc9da4",
    "resnet18": "1fa36eb11a8a",
    "resnet32": "527afe3ba660",
    "resnet32x4": "9fcd648eff0c",
    "wrn28_2": "538ef12569c6",
    "pyramidnet110": "415377856314",
    "pyramidnet110_basic": "bbafc3fbf2e6",
    "conv4": "359e5d15a0e9",
    "resnet12": "741673dbe111",
    "imagenet_resnet18": "83dceeb6929b",
    "imagenet_resnet50": "6e24464d6098",
    "imagenet_resnext50": "a51f237d9be0",
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_backbones_weights_keep_their_names(name):
    with torch.device("meta"):
        state = build_backbone(name, (3, 32, 32))[0].state_dict()
    layout = sorted((key, tuple(tensor.shape)) for key, tensor in state.items())
    assert hashlib.sha256(repr(layout).encode()).hexdigest()[:12] == LAYOUTS[name]


def test_a_run_keeps_its_name():
    model = {"dataset": "digits", "backbone": "mlp", "method": "sam", "c": 0.5, "rho": 0.05}
    steps = {"epochs": 3, "batch_size": 32, "augment": False, "weight_decay": 5e-4}
    rate = {"optimizer": "sgd", "lr": 0.1, "lr_decay": "cosine", "warmup": 0.05}
    assert plan.make_plan(model | steps | rate).id == "e23955ef53774c50"


MOMENTA = {
    0: {"momentum_buffer": torch.full((2, 2), 0.5)},
    1: {"momentum_buffer": torch.full((2, 2), -0.5)},
}
GROUP = {"lr": 0.1, "momentum": 0.9, "dampening": 0, "weight_decay": 5e-4, "nesterov": False}
LEARNERS = {
    "learned": {
        "values": [0.25],
        "calls": 3,
        "counts": {"guarded": 7},
        "updates": 1,
        "moments": [[0.5], [0.125]],
        "position": 1,
    },
    "joint": {
        "theta": torch.tensor([-1.25], dtype=torch.float64),
        "velocity": torch.tensor([0.5], dtype=torch.float64),
        "counts": {"guarded": 7},
    },
}
EPOCH = {"stage": "train", "epoch": 1, "train_loss": 0.75, "val_accuracy": 50.0, "c": 0.25}


def tagged(value, tensors):
    if isinstance(value, torch.Tensor):
        tensors[str(len(tensors))] = value
        return {"tensor": str(len(tensors) - 1)}
    if isinstance(value, dict):
        return {"dict": [[key, tagged(item, tensors)] for key, item in value.items()]}
    return [tagged(item, tensors) for item in value] if isinstance(value, list) else value


def interrupted_run(folder, method, learner):
    """The settings of a run of two epochs, whose checkpoint is from the first."""
    x = np.random.default_rng(0).normal(10, 3, (60, 2))
    np.savez(folder / "vectors.npz", x=x, y=np.arange(60) % 2)
    model = {"backbone": "none", "geometry": "clipped", "method": method}
    settings = small(folder, dataset=folder / "vectors.npz", diagnostics=["gradients"], **model)
    snapshot = {
        "stage": 0,
        "epochs": 1,
        "objective": {f"model.{name}": tensor for name, tensor in WEIGHTS.items()},
        "optimizer": {
            "state": MOMENTA,
            "param_groups": [GROUP | {"params": [0, 1]}],
            "sam": {"steps": 3, "skipped_steps": 2},
        },
        "learner": learner,
        "history": {"steps": 3, "epochs": [EPOCH], "counts": {}},
        "generator": torch.Generator().manual_seed(0).get_state(),
    }
    gathered = {"gradients": {"rows": [{"epoch": 1, "loss": 0.625}], "points": {}}}
    run_id, tensors = plan.make_plan(settings).id, {}
    fields = {
        "id": run_id,
        "attempts": [{"step": 3, "seconds": 1000.0, "ranks": 1}],
        "snapshot": tagged(snapshot, tensors),
        "diagnostics": tagged(gathered, tensors),
    }
    path = settings["results_dir"] / "checkpoints" / f"{run_id}.safetensors"
    write_format_1(path, "checkpoint", fields, tensors)
    return settings


@pytest.mark.parametrize("method", LEARNERS)
def test_a_checkpoint_resumes(tmp_path, monkeypatch, method):
    step, seen = loop.StageTrainer.step, []

    def watch(trainer, *arguments):
        seen.append(deepcopy(trainer.snapshot(0, 0, loop.History())))
        return step(trainer, *arguments)

    monkeypatch.setattr(loop.StageTrainer, "step", watch)
    run = hnnlib.run(**interrupted_run(tmp_path, method, LEARNERS[method]))
    first = seen[0]
    torch.testing.assert_close({n: first.objective[f"model.{n}"] for n in WEIGHTS}, WEIGHTS)
    torch.testing.assert_close(first.optimizer["state"], MOMENTA)
    # c is in the model's state, and the learner no longer takes Adam's steps.
    kept = {n: v for n, v in LEARNERS[method].items() if n not in ("values", "updates", "moments")}
    torch.testing.assert_close({n: first.learner[n] for n in kept}, kept)
    assert (len(seen), run.details["steps"], run.details["counts"]["skipped_steps"]) == (3, 6, 2)
    assert {name: run.curves[name][0] for name in EPOCH} == EPOCH
    assert run.diagnostics["gradients"]["epochs"]["loss"][0] == 0.625
    assert run.provenance["seconds"] >= 1000


def test_state_that_does_not_fit_is_blamed_on_the_checkpoint(tmp_path):
    with pytest.raises(RecordError, match=r"checkpoint .* is damaged .*does not fit the run"):
        hnnlib.run(**interrupted_run(tmp_path, "learned", LEARNERS["joint"]))
