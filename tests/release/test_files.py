"""Records, checkpoints and saved models that commit 7b7a666 wrote, from the planted tree."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from pytest import approx

import hnnlib
from hnnlib.experiments.planning.versions import PARTS
from hnnlib.experiments.store.records import read_record

FILES = Path(__file__).with_name("files")
SETTINGS = {"dataset": "tree", "epochs": 2, "train_size": 300, "dim": 2, "device": "cpu"}
SETTINGS |= {"learner_options": {"every": 2}}

pytestmark = pytest.mark.parametrize("method", ["learned", "paper", "joint"])


@pytest.fixture
def first_learner(monkeypatch):
    """The learner has changed, and its runs have new names. This is it as it was released."""
    monkeypatch.setitem(PARTS, "learner", PARTS["learner"]._replace(version=1))
    released = {"sharpness_weight": 0.3, "calibrate": False, "steady": False}
    for name, value in released.items():
        monkeypatch.setitem(hnnlib.CurvatureLearner.__init__.__kwdefaults__, name, value)


def record_of(method):
    (path,) = (FILES / method).glob("*.json")
    return path, json.loads(path.read_bytes())


def test_a_record_is_found_by_its_settings_and_read_whole(method, tmp_path, first_learner):
    path, written = record_of(method)
    shutil.copy(path, tmp_path)
    read = hnnlib.run(**SETTINGS, method=method, results_dir=tmp_path).model_dump(mode="json")
    assert written.pop("settings").items() <= read.pop("settings").items()
    assert written.items() <= read.items()


def test_a_record_opens_and_is_served_only_if_its_method_is_unchanged(method, tmp_path):
    path, written = record_of(method)
    shutil.copy(path, tmp_path)
    assert read_record(path).metrics == written["results"]
    run = hnnlib.run(**SETTINGS, method=method, results_dir=tmp_path)
    assert (run.id == written["id"]) == (method != "learned")


def test_a_checkpoint_goes_on_to_the_releases_result(method, tmp_path, first_learner):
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
