import numpy as np
import pytest
import timm
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.small_runs import pictures, write_folder

import hnnlib
from hnnlib.errors import MissingDataError
from hnnlib.experiments.planning.plan import make_plan


def one_column():
    y = np.arange(300) // 60
    return (3 * y + 0.3 * np.random.default_rng(0).normal(size=300))[:, None], y


def written(folder, x, y):
    """Every third row is for the test."""
    test = np.arange(len(y)) % 3 == 0
    parts = {"x_train": x[~test], "y_train": y[~test], "x_test": x[test], "y_test": y[test]}
    np.savez(folder / "table.npz", **parts)
    return folder / "table.npz", parts


@pytest.mark.slow
@pytest.mark.parametrize("data", [load_iris(return_X_y=True), one_column()], ids=["iris", "column"])
def test_a_few_columns_do_as_well_as_logistic_regression(tmp_path, data):
    path, parts = written(tmp_path, *data)
    plain = make_pipeline(StandardScaler(), LogisticRegression())
    plain.fit(parts["x_train"], parts["y_train"])
    run = hnnlib.run(dataset=path, results_dir=tmp_path / "results")
    assert run.metrics["accuracy"] >= 100 * plain.score(parts["x_test"], parts["y_test"]) - 3


def test_what_the_user_gives_wins_even_at_the_usual_default(tmp_path):
    path, _ = written(tmp_path, *one_column())
    given = {"shift_scale": 0.1, "lr": 0.5, "epochs": 3}
    settings = make_plan({"dataset": path, "learner_options": {"guard": 2.5}} | given).settings
    assert given.items() <= dict(settings).items() and settings.learner_options["guard"] == 2.5
    own = make_plan({"dataset": path}).settings
    assert (own.backbone, own.shift_scale) == ("linear", 0.02)


@pytest.mark.parametrize("changes", [{}, {"method": "sam"}, {"geometry": "euclidean"}])
def test_a_records_settings_name_the_same_run_again(tmp_path, changes):
    plan = make_plan({"dataset": written(tmp_path, *one_column())[0]} | changes)
    assert make_plan(plan.settings.model_dump(mode="json")).id == plan.id


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.undo()  # of the suite's own default for photos
    places = {"data_dir": tmp_path / "raw", "results_dir": tmp_path / "results"}
    return {"dataset": write_folder(tmp_path / "photos", *pictures(30))} | places


def test_photos_get_the_run_that_naming_the_pretrained_network_gives(photos):
    named = photos | {"backbone": "frozen:resnet18.a1_in1k"}
    assert make_plan(photos).id == make_plan(named).id == make_plan(named | {"image_size": 224}).id
    assert make_plan(photos).id != make_plan(named | {"image_size": 160}).id
    assert make_plan(photos | {"augment": True}).settings.backbone == "convnet"


def test_without_the_weights_photos_are_refused_with_both_ways_out(photos, monkeypatch):
    def offline(*args, **options):
        raise OSError("no route to the hub")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    message = "no route to the hub.*hf download timm/resnet18.a1_in1k.*backbone='convnet'"
    with pytest.raises(MissingDataError, match=message):
        hnnlib.run(**photos)
    assert not list(photos["results_dir"].glob("*.json"))
    assert hnnlib.run(**photos, backbone="convnet", epochs=1).status == "completed"
