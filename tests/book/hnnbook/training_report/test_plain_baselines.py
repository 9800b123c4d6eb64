import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from support.made_up_runs import made_up_run
from torch import nn

from hnnbook.training_report import plain_baselines
from hnnbook.training_report.plain_baselines import PlainBaselines, PlainScore, fit_baselines
from hnnbook.training_report.standing import against_baselines
from hnnlib.errors import MissingDataError
from hnnlib.experiments.training import views


@pytest.fixture
def arrays(tmp_path):
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.choice(3, 200, p=[0.2, 0.6, 0.2]), np.repeat([0, 1, 2], [50, 20, 30])])
    x = ((np.eye(3)[y] + rng.normal(size=(300, 3))) * [1e-3, 1, 1e3]).astype("float32")
    np.savez(tmp_path / "d.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y[200:])
    return {"dataset": tmp_path / "d.npz", "val_fraction": 0}, x.astype(float), y


def test_both_are_fitted_to_the_training_rows_alone(arrays):
    settings, x, y = arrays
    x = (x - x[:200].mean(0)) / x[:200].std(0)
    predicted = LogisticRegression().fit(x[:200], y[:200]).predict(x[200:])
    accuracies = (predicted == y[200:]).mean(), balanced_accuracy_score(y[200:], predicted)
    found = fit_baselines(settings)
    assert list(found.linear.metrics.values()) == pytest.approx(100 * np.array(accuracies))
    assert (found.majority.name, found.majority.metrics["accuracy"]) == ("Always “1”", 20)
    assert "model's 100 training" in fit_baselines(settings | {"train_size": 100}).note


def test_what_is_too_costly_or_absent_is_said(arrays, tmp_path, monkeypatch):
    named = {"dataset": "cifar100", "data_dir": tmp_path}
    assert "all 50,000 training images, which is too costly" in fit_baselines(named).note
    monkeypatch.setattr(plain_baselines, "MAX_WORK", 200 * 3 * 3 - 1)
    found = fit_baselines(arrays[0])
    assert found.linear is None and found.majority and "too costly" in found.note

    def absent(*_):
        raise MissingDataError("The files are gone.")

    monkeypatch.setattr(plain_baselines, "load_data", absent)
    assert fit_baselines({}).note.endswith("not at hand. The files are gone.")


def test_photos_get_a_probe_on_frozen_features_whatever_the_backbone(tmp_path, monkeypatch):
    for index in range(20):
        (folder := tmp_path / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (200 * (index % 2), index, 0)).save(folder / f"{index}.png")
    mean_colour = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    monkeypatch.setattr(views, "FrozenExtractor", lambda _: mean_colour)
    found = fit_baselines({"dataset": folder.parent, "backbone": "convnet", "data_dir": tmp_path})
    assert (found.linear.name, found.linear.metrics["accuracy"]) == ("Linear probe", 100)
    assert len(list((tmp_path / "features").glob("*.safetensors"))) == 2


@pytest.mark.parametrize(
    "accuracy, verdict",
    [
        (95, "The model beat the plain baseline"),
        (82, "The model and the plain baseline cannot be told apart"),
        (70, "The plain baseline beat the model"),
        (52, "The model is not clearly better than always naming"),
    ],
)
def test_the_verdict(accuracy, verdict):
    baselines = PlainBaselines(*(PlainScore("", {"accuracy": value}, {}) for value in (50, 80)))
    assert against_baselines(made_up_run(accuracy, test=500), baselines).text.startswith(verdict)
