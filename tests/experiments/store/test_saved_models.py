import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from support.small_runs import header, pictures, small, write_folder, write_npz

import hnnlib
from hnnlib.errors import DataError, RecordError, SettingsError
from hnnlib.experiments import runner

X, Y = pictures(shape=(8, 10, 3))
TRAIN, TEST = slice(0, 48), slice(48, None)
CURVED = {"geometry": "clipped", "method": "learned", "learner_options": {"every": 2}, "lr": 0.01}


def trained(folder, x=X, **changes):
    if "dataset" not in changes:
        changes["dataset"] = folder / "split.npz"
        splits = {"x_train": x[TRAIN], "y_train": Y[TRAIN], "x_test": x[TEST], "y_test": Y[TEST]}
        np.savez(changes["dataset"], **splits)
    run = hnnlib.run(**small(folder, save_model=True, **changes))
    return run, hnnlib.load(run.model_path)


def assert_scores_as_recorded(model, inputs, run, labels=Y[TEST]):
    nll = F.nll_loss(model.predict_proba(inputs).log(), torch.as_tensor(labels))
    assert float(nll) == pytest.approx(run.metrics["nll"], rel=1e-4, abs=1e-6)


@pytest.fixture(scope="module")
def convnet(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("convnet"), backbone="convnet", **CURVED)


FORMS = {
    "uint8": lambda x: x,
    "int64": lambda x: x.astype(int),
    "floats to 255": lambda x: x.astype(float),
    "floats to 1": lambda x: x / 255,
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "tensor": lambda x: torch.from_numpy(x).permute(0, 3, 1, 2) / 255,
    "list of tensors": lambda x: list(torch.from_numpy(x)),
    "PIL": lambda x: map(Image.fromarray, x),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_of_an_image_scores_as_in_training(convnet, form):
    run, model = convnet
    assert_scores_as_recorded(model, form(X[TEST]), run)


def test_it_keeps_its_settings_classes_and_curvature(convnet):
    run, model = convnet
    assert (model.settings, model.classes) == (run.settings, ("0", "1", "2"))
    assert [float(model.c)] == header(run.model_path)["curvature"] == [run.metrics["c"]]
    assert run.metrics["c"] != run.settings["c"] and model.input_shape == (3, 8, 10)
    right = np.array(model.predict(X[TEST])) == Y[TEST].astype(str)
    assert 100 * right.mean() == pytest.approx(run.metrics["accuracy"])
    assert model.predict(X[50]) == model.predict(Image.fromarray(X[50])) == model.predict(X)[50:51]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (X[:, :4], r"shape \(60, 4, 10, 3\), but .* \(3, 8, 10\) or \(8, 10, 3\)"),
        (X[:0], "shape"),
        ([], "empty"),
        ([X[0], X[0, :4]], "differ in shape"),
        (X * np.nan, "Input 0 .* NaN"),
        (X - 128.0, "standardises them itself"),
        ({"x": X}, "Cannot predict on a dict"),
        ("missing.png", "missing.png does not exist"),
    ],
)
def test_unfit_inputs_are_explained(convnet, inputs, message):
    with pytest.raises(DataError, match=message):
        convnet[1].predict(inputs)


@pytest.mark.parametrize("scale", [1 / 255, 100.0], ids=["unit", "raw"])
def test_grey_arrays_keep_their_units(tmp_path, scale):
    grey = X[..., 0]
    run, model = trained(tmp_path, grey * scale, lr=0.01)
    assert_scores_as_recorded(model, grey[TEST] * scale, run)
    images = [Image.fromarray(pixels) for pixels in grey[TEST]]
    if scale < 1:
        assert_scores_as_recorded(model, images, run)
        assert_scores_as_recorded(model, grey[TEST], run)
    else:
        with pytest.raises(DataError, match="same units"):
            model.predict(images)


@pytest.mark.parametrize("backbone", ["mlp", "frozen:test_resnet"])
def test_a_folders_model_takes_folders_paths_and_images(tmp_path, backbone, monkeypatch):
    for name, part in {"train": TRAIN, "test": TEST}.items():
        write_folder(tmp_path / "birds" / name, X[part], Y[part])
    create = timm.create_model

    def without_download(name, pretrained, **options):
        with torch.random.fork_rng([]):
            torch.manual_seed(pretrained)
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", without_download)
    run, model = trained(tmp_path, dataset=tmp_path / "birds", backbone=backbone, image_size=6)
    paths = sorted((tmp_path / "birds/test").rglob("*.png"))
    check = partial(assert_scores_as_recorded, model, run=run, labels=np.sort(Y[TEST]))
    for inputs in (tmp_path / "birds/test", np.array(paths, str), map(Image.open, paths)):
        check(inputs)
    assert model.predict(str(paths[0]))[0].startswith("class ")


BIRDS = pd.DataFrame({"wing span": X[:, 0, 0, 0] / 7, "beak": X[:, 0, 0, 1], "red": Y == 1})
NEW_BIRDS = BIRDS[TEST][["red", "wing span", "beak"]].assign(note="new")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, split = tmp_path_factory.mktemp("table"), ["train"] * 48 + ["test"] * 12
    BIRDS.assign(label=Y, split=split).to_csv(folder / "birds.csv", index=False)
    return trained(folder, dataset=folder / "birds.csv", lr=0.01)


def test_a_tables_model_finds_its_columns_by_name(table, tmp_path):
    run, model = table
    NEW_BIRDS.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    for inputs in (
        tmp_path / "new.csv",
        NEW_BIRDS,
        NEW_BIRDS.convert_dtypes(),
        NEW_BIRDS.rename(columns={"wing span": " Wing_Span"}),
        NEW_BIRDS.to_dict("list"),
        BIRDS[TEST].to_numpy().tolist(),
    ):
        assert_scores_as_recorded(model, inputs, run)
    assert model.feature_names == ("wing span", "beak", "red")
    for row in (NEW_BIRDS.iloc[0], NEW_BIRDS.iloc[0].to_dict(), BIRDS.iloc[48].tolist()):
        torch.testing.assert_close(model.predict_proba(row), model.predict_proba(NEW_BIRDS[:1]))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (NEW_BIRDS.drop(columns="beak"), "lacks the column 'beak'"),
        (NEW_BIRDS.rename(columns={"note": "beak"}), "2 columns named 'beak'"),
        (NEW_BIRDS.assign(beak="long"), "row 1, column .*'beak'.*'long' is not a number"),
        (NEW_BIRDS.assign(beak="5%"), "'5%' is not plain"),
        ([[1, 2, 3], [1, np.nan, 3]], "Input 1 .* NaN"),
        ({"wing span": [1, 2], "beak": 1, "red": True}, "differ in length"),
        (Image.new("L", (3, 1)), r"arrays of shape \(N, 3\), or a table"),
    ],
)
def test_unfit_tables_are_explained(table, inputs, message):
    with pytest.raises(DataError, match=message):
        table[1].predict(inputs)


@pytest.mark.parametrize("objective", ["ldam", "gcl", "glmc", "emlc"])
def test_a_baselines_own_architecture_is_restored(tmp_path, objective):
    run, model = trained(tmp_path, objective=objective, epochs=1, **CURVED)
    assert_scores_as_recorded(model, X[TEST], run)


@pytest.mark.parametrize("objective", ["protonet", "maml"])
def test_a_few_shot_model_classifies_by_a_support_set(tmp_path, objective):
    x, y = pictures(120, classes=20)
    episodes = {"ways": 2, "shots": 2, "queries": 2, "epoch_episodes": 4, "test_episodes": 2}
    dataset = write_npz(tmp_path, count=120, classes=20)
    _, model = trained(tmp_path, dataset=dataset, objective=objective, **episodes, **CURVED)
    with pytest.raises(SettingsError, match="with_support"):
        model.predict(x)
    episode = np.stack([x[y == label][:4] for label in (0, 1, 2)])
    expected = model.model(torch.from_numpy(episode).permute(0, 1, 4, 2, 3)[None] / 255)
    supported = model.with_support(dict(zip("abc", episode[:, :2], strict=True)))
    queries = episode[:, 2:].reshape(6, 8, 8, 3)
    torch.testing.assert_close(supported.predict_proba(queries[:5]), expected[:5].softmax(1))
    one_shot = model.with_support({"a": x[0], "b": x[1]})
    assert one_shot.predict(x[[1, 0, 1]]) == ["b", "a", "b"]
    with pytest.raises(DataError, match="same number"):
        model.with_support({"a": x[:2], "b": x[2]})


def test_a_missing_model_is_trained_again_and_a_present_one_is_not(tmp_path, monkeypatch):
    bare = hnnlib.run(**small(tmp_path))
    saved = hnnlib.run(**small(tmp_path, save_model=True))
    assert bare.model_path is None and saved.model_path.exists() and saved.metrics == bare.metrics
    monkeypatch.delattr(runner, "train")
    assert hnnlib.run(**small(tmp_path, save_model=True)) == saved


def test_loading_leaves_the_random_state_alone(convnet):
    state = torch.get_rng_state()
    hnnlib.load(convnet[0].model_path, device=torch.device("cpu"))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: b[:-9], "is damaged"),
        (lambda b: b[:-1] + bytes([b[-1] ^ 1]), "is damaged .*checksum"),
        (lambda b: b.replace(b'[\\"0\\", \\"1\\"', b'[\\"1\\", \\"0\\"'), "is damaged .*checksum"),
        (lambda b: b.replace(b'_version\\": 4', b'_version\\": 9'), "has format version 9"),
        (lambda b: b.replace(b"saved model", b"other model"), "is not a saved model"),
    ],
)
def test_a_damaged_file_is_named(convnet, tmp_path, damage, message):
    path = tmp_path / "model.safetensors"
    path.write_bytes(damage(convnet[0].model_path.read_bytes()))
    with pytest.raises(RecordError, match=f"{re.escape(str(path))} {message}"):
        hnnlib.load(path)


@pytest.mark.parametrize("path", [None, "missing.safetensors", "."])
def test_what_is_no_model_points_to_save_model(path):
    with pytest.raises(RecordError, match="save_model=True"):
        hnnlib.load(path)
