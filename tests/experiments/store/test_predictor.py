import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from support.small_runs import pictures, small, write_npz

import hnnlib
from hnnlib.errors import SettingsError
from hnnlib.experiments.store import predictor

CURVED = {"geometry": "clipped", "c": 0.5, "lr": 0.01, "epochs": 1}
X, Y = pictures()
IMAGES = np.float32(X.transpose(0, 3, 1, 2) / 255)


def trained(folder, **changes):
    return hnnlib.load(hnnlib.run(**small(folder, save_model=True, **CURVED | changes)).model_path)


def exported(model, path, inputs):
    """The file's metadata, once onnxruntime has given the model's probabilities."""
    path.parent.mkdir()
    model.to_onnx(str(path))
    assert list(path.parent.iterdir()) == [path]
    session = onnxruntime.InferenceSession(path)
    for batch in (inputs[:1], inputs[:7]):
        (logits,) = session.run(["logits"], {"inputs": batch})
        actual, expected = torch.from_numpy(logits).softmax(1), model.predict_proba(batch)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    assert expected.std(0).max() > 1e-3  # the inputs matter
    metadata = session.get_modelmeta().custom_metadata_map
    return {name: json.loads(metadata[name]) for name in ("classes", "feature_names")}


@pytest.mark.slow
def test_a_tables_model_takes_raw_units_and_names_its_columns(tmp_path):
    table = pd.DataFrame({"wing": X[:, 0, 0, 0] * 100.0 + 5000, "beak": X[:, 0, 0, 1] / 1000})
    table.assign(label=np.array(["jay", "mésange", "wren"])[Y]).to_csv(
        tmp_path / "birds.csv", index=False
    )
    model = trained(tmp_path, dataset=tmp_path / "birds.csv")
    names = exported(model, tmp_path / "new" / "birds.onnx", table.to_numpy(np.float32))
    assert names == {"classes": ["jay", "mésange", "wren"], "feature_names": ["wing", "beak"]}


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["convnet", "frozen:test_resnet"])
def test_an_image_model_takes_pixels(tmp_path, backbone, monkeypatch):
    create = timm.create_model

    def without_download(name, pretrained, **options):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", without_download)
    names = exported(trained(tmp_path, backbone=backbone), tmp_path / "new" / "m.onnx", IMAGES)
    assert names == {"classes": ["0", "1", "2"], "feature_names": None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "geometry"), [("protonet", "clipped"), ("maml", "euclidean")]
)
def test_a_few_shot_model_takes_its_support_along(tmp_path, objective, geometry):
    episodes = {"ways": 2, "shots": 2, "queries": 2, "epoch_episodes": 4, "test_episodes": 2}
    dataset = write_npz(tmp_path, count=120, classes=20)
    model = trained(tmp_path, dataset=dataset, objective=objective, geometry=geometry, **episodes)
    with pytest.raises(SettingsError, match="with_support"):
        model.to_onnx(tmp_path / "m.onnx")
    supported = model.with_support({name: X[label == Y][-3:] for label, name in enumerate("abc")})
    assert exported(supported, tmp_path / "new" / "m.onnx", IMAGES)["classes"] == ["a", "b", "c"]


def test_a_bad_path_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    model = trained(tmp_path)
    for path in (tmp_path, tmp_path / "absent" / "m.onnx"):
        with pytest.raises(SettingsError, match="existing folder"):
            model.to_onnx(path)
    monkeypatch.setattr(predictor, "find_spec", lambda name: None)
    with pytest.raises(SettingsError, match=r"pip install '\.\[onnx\]'"):
        model.to_onnx(tmp_path / "m.onnx")
