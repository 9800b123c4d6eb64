"""Records, checkpoints and saved models that earlier releases wrote, from made-up data.

The folders that are named for a method are from commit 7b7a666. The others are named for theirs.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from pytest import approx

import hnnlib
from hnnlib.experiments.planning.versions import PARTS
from hnnlib.experiments.store.checkpoints import CHECKPOINT
from hnnlib.experiments.store.formats import read_tensors
from hnnlib.experiments.store.records import read_record

FILES = Path(__file__).with_name("files")
SETTINGS = {"dataset": "tree", "epochs": 2, "train_size": 300, "dim": 2, "device": "cpu"}
SETTINGS |= {"learner_options": {"every": 2}}

POINTS = [[0.5, -1.0], [2.0, 3.0]]


def record_of(method):
    (path,) = (FILES / method).glob("?" * 16 + ".json")
    return path, json.loads(path.read_bytes())


def with_checkpoint(folder, results_dir):
    _, written = record_of(folder)
    (results_dir / "checkpoints").mkdir()
    target = results_dir / "checkpoints" / f"{written['id']}.safetensors"
    return written, shutil.copy(FILES / folder / "checkpoint.safetensors", target)


def assert_resumed(run, written, step):
    assert [attempt["step"] for attempt in run.provenance["earlier_attempts"]] == [step]
    assert run.details["counts"] == written["details"]["counts"]
    for curve in ("train_loss", "val_nll", "c"):  # another CPU rounds differently
        assert run.curves[curve] == approx(written["curves"][curve], rel=1e-3)


@pytest.mark.parametrize("method", ["learned", "paper", "joint"])
def test_a_record_opens_whole_and_is_served_only_if_its_method_is_unchanged(method, tmp_path):
    path, written = record_of(method)
    shutil.copy(path, tmp_path)
    run = hnnlib.run(**SETTINGS, method=method, results_dir=tmp_path)
    assert (run.id == written["id"]) == (method == "joint")
    read = read_record(path).model_dump(mode="json")
    assert written.pop("settings").items() <= read.pop("settings").items()
    assert written.items() <= read.items()


def test_a_checkpoint_of_format_1_goes_on_to_the_releases_result(tmp_path):
    written, _ = with_checkpoint("joint", tmp_path)
    assert_resumed(hnnlib.run(**SETTINGS, method="joint", results_dir=tmp_path), written, 9)


@pytest.mark.parametrize(("folder", "version", "step"), [("learned", 1, 9), ("120b691", 2, 13)])
def test_an_earlier_learners_checkpoint_loads_whole(folder, version, step, tmp_path, monkeypatch):
    """The learner has changed, so only a run that is given the old id would go on from it."""
    monkeypatch.setitem(PARTS, "learner", PARTS["learner"]._replace(version=version))
    written, _ = with_checkpoint(folder, tmp_path)
    run = hnnlib.run(**SETTINGS, method="learned", results_dir=tmp_path)
    assert [attempt["step"] for attempt in run.provenance["earlier_attempts"]] == [step]
    assert run.curves["train_loss"] == approx(written["curves"]["train_loss"], rel=0.02)
    assert run.curves["c"][0] == approx(written["curves"]["c"][0])


@pytest.mark.parametrize("method", ["learned", "paper"])
def test_a_checkpoint_of_a_changed_algorithm_opens_but_is_not_resumed(method, tmp_path):
    written, path = with_checkpoint(method, tmp_path)
    run = hnnlib.run(**SETTINGS, method=method, results_dir=tmp_path)
    assert "earlier_attempts" not in run.provenance
    fields, tensors = read_tensors(path, CHECKPOINT)
    assert fields["id"] == written["id"] and fields["attempts"][0]["step"] == 9 and tensors


@pytest.mark.parametrize("method", ["learned", "paper", "joint"])
def test_a_model_of_format_1_predicts_as_it_did(method):
    expected = json.loads((FILES / "probabilities.json").read_bytes())[method]
    found = hnnlib.load(FILES / method / "model.safetensors").predict_proba(POINTS)
    torch.testing.assert_close(found, torch.tensor(expected))


@pytest.mark.parametrize(
    ("release", "inputs"),
    [
        ("21569dd", POINTS),
        ("120b691", pd.DataFrame({"mass": [1e6 + 0.5, None], "colour": ["red", "grey"]})),
    ],
)
def test_a_model_of_a_later_format_predicts_as_it_did(release, inputs):
    expected = json.loads((FILES / release / "probabilities.json").read_bytes())
    found = hnnlib.load(FILES / release / "model.safetensors").predict_proba(inputs)
    torch.testing.assert_close(found, torch.tensor(expected))


def test_a_model_of_format_3_still_takes_words_for_gaps():
    model = hnnlib.load(FILES / "120b691" / "model.safetensors")
    words, gaps = {"mass": "none", "colour": "Unknown"}, {"mass": None, "colour": None}
    torch.testing.assert_close(model.predict_proba(words), model.predict_proba(gaps))
