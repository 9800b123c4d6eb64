import re
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support.small_runs import pictures, write_folder

import hnnlib
from hnnlib.errors import DataError, MissingDataError, SettingsError
from hnnlib.experiments.planning.plan import make_plan

#: Not in alphabetical order, which is how a user's classes are numbered.
NAMES = ("wren", "robin", "none")
LABEL = datasets.ClassLabel(names=list(NAMES))


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)


def part(label_column="label", **columns):
    return datasets.Dataset.from_dict(columns).cast_column(label_column, LABEL)


def images(x, y, **others):
    return part(image=[Image.fromarray(each) for each in x], label=y, **others)


def repository(folder, **splits):
    """Parquet files, named as on the Hub."""
    for name, split in splits.items():
        split.to_parquet(Path(folder, "data", f"{name}-00000-of-00001.parquet"))
    return f"hf:{folder}"


def plan(dataset, **settings):
    return make_plan({"dataset": dataset, "data_dir": "raw"} | settings)


def loaded(dataset, **settings):
    made = plan(dataset, **settings)
    return made.source.load(made.request)


def measurements():
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    return {
        "mass": 4 * y + 1.2 * rng.normal(size=90),
        "site": rng.choice(["north", "south"], 90),
    }, y


def test_the_folder_that_the_error_names_serves_as_the_repository():
    with pytest.raises(MissingDataError, match="hf download lab/birds --repo-type") as raised:
        plan("hf:lab/birds")
    x, y = pictures(30, shape=(8, 8))
    folder = re.search(r"its repository in (.*?)\. On", str(raised.value))[1]
    splits = {"train": slice(18), "validation": slice(18, 24), "test": slice(24, 30)}
    repository(folder, **{name: images(x[rows], y[rows]) for name, rows in splits.items()})
    data = loaded("hf:lab/birds")
    assert data.classes == NAMES and not data.notes
    for split, rows in zip((data.train, data.val, data.test), splits.values(), strict=True):
        assert np.array_equal(split.inputs, x[rows, None]) and np.array_equal(split.labels, y[rows])


def test_the_id_follows_the_content_in_either_format():
    x, y = pictures(30)
    first = plan(repository("one", train=images(x, y))).id
    images(x, y).save_to_disk("saved")
    assert plan("hf:saved").id == first
    x[7, 0, 0, 0] ^= 1
    assert plan(repository("one", train=images(x, y))).id != first


def test_grey_images_among_colour_ones_become_colour():
    x, y = pictures(30)
    name = repository("mixed", train=images([x[0, ..., 0], *x[1:]], y), test=images(x[:3], y[:3]))
    assert np.array_equal(loaded(name).train.inputs[0], np.tile(x[0, ..., 0], (3, 1, 1)))


def test_photos_of_many_sizes_train_and_predict_as_their_folder_does():
    x, y = pictures(30, shape=(20, 20, 3))
    x = [each[: 14 + n % 5] for n, each in enumerate(x)]
    for name, rows in {"train": slice(21), "test": slice(21, 30)}.items():
        write_folder(Path("photos", name), x[rows], y[rows])
    datasets.load_dataset("photos").save_to_disk("embedded")
    settings = {"epochs": 2, "image_size": 16, "data_dir": "raw", "results_dir": "results"}
    expected = hnnlib.run(dataset="photos", **settings)
    run = hnnlib.run(dataset="hf:embedded", save_model=True, **settings)
    assert run.metrics == expected.metrics and run.id == plan("hf:photos", **settings).id
    score = hnnlib.load(run.model_path).score("photos")
    assert 100 * score == pytest.approx(run.metrics["accuracy"])


def test_columns_are_a_table_whose_model_predicts_from_raw_rows():
    columns, y = measurements()
    whole = part("species", **columns, species=y)
    name = repository("csv", train=whole.select(range(60)), test=whole.select(range(60, 90)))
    run = hnnlib.run(dataset=name, epochs=20, results_dir="results", save_model=True)
    assert run.data["sizes"]["test"] == 30 and run.metrics["accuracy"] > 85
    rows = pd.DataFrame({"site": ["north"] * 3, "mass": [0.0, 4.0, 8.0]})
    assert hnnlib.load(run.model_path).predict(rows) == list(NAMES)


def test_a_column_of_vectors_is_the_input_once_it_is_named():
    x, y = np.random.default_rng(0).normal(size=(30, 4)), np.arange(30) % 3
    whole = part(vector=x.tolist(), weight=x[:, 0], label=y)
    name = repository("vectors", train=whole.select(range(24)), test=whole.select(range(24, 30)))
    with pytest.raises(DataError, match=r"'vector' holds more than one value.*columns"):
        plan(name)
    assert torch.equal(loaded(name, columns="vector").train.inputs, torch.tensor(x[:24]).float())


def test_an_unlabelled_test_split_is_left_out_and_a_few_missing_labels_are_refused():
    x, y = pictures(30)
    splits = {"train": images(x[:21], y[:21]), "validation": images(x[21:], y[21:])}
    data = loaded(repository("contest", **splits, test=images(x[:4], [-1] * 4)))
    assert np.array_equal(data.test.labels, y[21:]) and "'test'" in data.notes[0]
    with pytest.raises(DataError, match="row 2 of test has no 'label'"):
        plan(repository("holes", **splits, test=images(x[:4], [0, 1, -1, 2])))


def test_the_label_is_not_guessed_among_several():
    x, y = pictures(30)
    both = images(x, y, colour=y % 2).cast_column("colour", LABEL).rename_column("label", "shape")
    name = repository("both", train=both)
    with pytest.raises(DataError, match="'shape', 'colour' with label_column"):
        plan(name)
    assert loaded(name, label_column="colour").classes == NAMES[:2]


def test_a_configuration_follows_a_second_colon():
    columns, y = measurements()
    card = "---\nconfigs:\n"
    for config, classes in {"two": 2, "three": 3}.items():
        repository(f"sets/{config}", train=part(**columns, label=y % classes))
        card += f"- config_name: {config}\n  data_files: {config}/data/*\n"
    Path("sets/README.md").write_text(f"{card}---\n")
    with pytest.raises(DataError, match=r"(?s)'two', 'three'.*hf:sets:CONFIG"):
        plan("hf:sets")
    assert loaded("hf:sets:two").classes == NAMES[:2]


def test_without_the_library_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    monkeypatch.delitem(sys.modules, "hnnlib.datasets.hugging_face", raising=False)
    with pytest.raises(SettingsError, match=r"\.\[hf\]"):
        plan("hf:lab/birds")
