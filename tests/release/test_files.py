"""Records, checkpoints and saved models that commit 7b7a666 wrote, from the planted tree."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from pytest import approx

import hnnlib

FILES = Path(__file__).with_name("files")
SETTINGS = {"dataset": "tree", "epochs": 2, "train_size": 300, "dim": 2, "device": "cpu"}
SETTINGS |= {"learner_options": {"every": 2}}

pytestmark = pytest.mark.parametrize("method", ["learned", "paper", "joint"])


def record_of(method):
    (path,) = (FILES / method).glob("*.json")
    return path, json.loads(path.read_bytes())


def test_a_record_is_found_by_its_settings_and_read_whole(method, tmp_path):
    path, written = record_of(method)
    shutil.copy(path, tmp_path)
    read = hnnlib.run(**SETTINGS, method=method, results_dir=tmp_path).model_dump(mode="json")
    assert written.pop("settings").items() <= read.pop("settings").items()
    assert written.items() <= read.items()


def test_a_checkpoint_goes_on_to_the_releases_result(method, tmp_path):
    _, written = record_of(method)
    (tmp_path / "checkpoints").mkdir()
    target = tmp_path / "checkpoints" / f"{written['id']}.safetensors"
    shutil.copy(FILES / method / "checkpoint.safetensors", target)
    run = hnnlib.run(**SETTINGS, method=method, results_dir=tmp_path)
    assert [attempt["step"] for attempt in run.provenance["earlier_attempts"]] == [9]
    assert run.details["counts"] == written["details"]["counts"]
    for curve in ("train_loss", "val_nll", "c"):  # another CPU rounds differently
        assert run.curves[curve] == approx(written["curves"][curve], rel=1e-3)


def test_a_saved_model_predicts_as_it_did(method):
    expected = json.loads((FILES / "probabilities.json").read_bytes())[method]
    model = hnnlib.load(FILES / method / "model.safetensors")
    found = model.predict_proba([[0.5, -1.0], [2.0, 3.0]])
    torch.testing.assert_close(found, torch.tensor(expected))
