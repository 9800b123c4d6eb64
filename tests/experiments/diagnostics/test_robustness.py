import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import hnnlib
from hnnlib.errors import SettingsError


def test_the_counts_are_those_of_the_saved_models_predictions(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(240) % 12
    x = (rng.normal(size=(12, 6))[y] + rng.normal(size=(240, 6))).astype("float32")
    np.savez(tmp_path / "d.npz", x_train=x[:180], y_train=y[:180], x_test=x[180:], y_test=y[180:])
    settings = {"method": "sgd", "epochs": 5, "save_model": True, "results_dir": tmp_path}
    run = hnnlib.run(dataset=tmp_path / "d.npz", diagnostics=["confusions"], **settings)
    predicted = np.array(hnnlib.load(run.model_path).predict(x[180:])).astype(int)
    expected, found = confusion_matrix(y[180:], predicted), run.diagnostics["confusions"]
    assert 0 < np.trace(expected) < 60
    assert [found["true"], found["predicted"]] == [side.tolist() for side in expected.nonzero()]
    assert found["counts"] == expected[expected > 0].tolist()


def test_episodes_are_refused(tmp_path):
    with pytest.raises(SettingsError, match="needs fixed classes"):
        hnnlib.run(objective="protonet", ways=2, diagnostics=["confusions"], results_dir=tmp_path)
