import os
import shutil

import pytest
import torch
from support import miniatures

import hnnlib
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.large_sets import LARGE_SETS
from hnnlib.datasets.request import Request
from hnnlib.datasets.sources import SOURCES
from hnnlib.errors import DataError, MissingDataError


@pytest.fixture
def data_dir(tmp_path):
    miniatures.every_set(tmp_path / "raw")
    return tmp_path / "raw"


def load(name, data_dir):
    return SOURCES[name].load(Request(data_dir, 16))


def fingerprint(name, data_dir):
    return SOURCES[name].fingerprint(Request(data_dir, 16))


def shown(split):
    """The class number that each miniature image shows."""
    return (split.read(torch.arange(len(split))).mean((1, 2, 3)) * 255 // 20).long().tolist()


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_imagenet_tests_on_its_validation_folder(data_dir):
    (data_dir / "imagenet/train/.ipynb_checkpoints").mkdir()
    data = load("imagenet", data_dir)
    assert isinstance(data.train.inputs, ImageFiles)
    assert data.classes == ("n01440764", "n01443537", "n01484850")
    assert data.train.labels.tolist() == shown(data.train) == [0] * 5 + [1] * 5 + [2] * 5
    assert data.val is None
    assert data.test.labels.tolist() == shown(data.test) == [0, 1, 2]
    assert "has 15 images, where the published imagenet has 1,281,167" in data.notes[0]


def test_imagenet_lt_takes_the_listed_images(data_dir):
    data = load("imagenet_lt", data_dir)
    assert data.classes == ("n01440764", "n01443537", "n01484850")
    assert data.train.labels.tolist() == shown(data.train) == [0, 0, 0, 0, 1, 1, 2]
    assert data.val.labels.tolist() == shown(data.val) == shown(data.test) == [0, 1, 2]


def test_clothing1m_gives_noisy_labels_to_training_only(data_dir):
    data = load("clothing1m", data_dir)
    assert len(data.classes) == 14
    assert (data.train.labels - 1).tolist() == shown(data.train) == [0, 1, 2] * 3
    for split, size in [(data.val, 3), (data.test, 3), (data.extra["clean"], 6)]:
        assert split.labels.tolist() == shown(split) == [0, 1, 2] * (size // 3)


@pytest.mark.parametrize("name", ["mini_imagenet", "tiered_imagenet"])
def test_few_shot_lists_and_folders_keep_class_names_as_text(data_dir, name):
    data = load(name, data_dir)
    assert data.classes == ("000", "001", "002", "003", "004", "005")
    assert data.held_out_classes == {"val": {"002", "003"}, "test": {"004", "005"}}
    assert data.test.labels.tolist() == shown(data.test) == [4] * 6 + [5] * 6


@pytest.mark.parametrize("name", LARGE_SETS)
@pytest.mark.parametrize("read", [load, fingerprint])
def test_an_absent_set_names_its_layout(tmp_path, name, read):
    with pytest.raises(MissingDataError, match="does not download") as error:
        read(name, tmp_path)
    assert f"{name}/" in str(error.value).split("\n", 1)[1]
    assert str(tmp_path) in str(error.value)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("imagenet_lt", "imagenet/train/n01440764/n01440764_0.JPEG"),
        ("imagenet_lt", "imagenet_lt/ImageNet_LT_val.txt"),
        ("clothing1m", "clothing1m/clean_label_kv.txt"),
        ("mini_imagenet", "mini_imagenet/images/0050000.jpg"),
        ("mini_imagenet", "mini_imagenet/train.csv"),
    ],
)
def test_a_missing_file_is_named_on_loading(data_dir, name, path):
    (data_dir / path).unlink()
    with pytest.raises(MissingDataError, match=f"{path.split('/')[-1]}.* missing.*expects this"):
        load(name, data_dir)


def test_unsorted_validation_images_are_explained(data_dir):
    miniatures.picture(data_dir / "imagenet/val/ILSVRC2012_val_00000009.JPEG", 0)
    with pytest.raises(MissingDataError, match=r"(?s)not in a class folder.*sorted into class"):
        load("imagenet", data_dir)


@pytest.mark.parametrize(
    ("name", "path", "old", "new", "message"),
    [
        ("imagenet_lt", "ImageNet_LT_test.txt", "JPEG 0", "JPEG 1", "not the one class"),
        ("imagenet_lt", "ImageNet_LT_train.txt", "JPEG 0", "JPEG 7", "not the one class"),
        ("clothing1m", "clean_val_key_list.txt", "2/00/1", "0/00/1", "line 2: .* no label"),
        ("clothing1m", "noisy_label_kv.txt", "jpg 1", "jpg 14", "line 1: .* from 0 to 13"),
        ("mini_imagenet", "test.csv", ",004", ",001", "share '001'"),
        ("mini_imagenet", "val.csv", "0020001", "0020000", "already listed in row 2"),
        ("mini_imagenet", "val.csv", "label", "class", "no column is named 'label'"),
    ],
)
def test_lists_that_contradict_themselves_are_refused(data_dir, name, path, old, new, message):
    edit(data_dir / name / path, old, new)
    with pytest.raises(DataError, match=message):
        load(name, data_dir)


def test_test_images_in_training_are_noted(data_dir):
    edit(data_dir / "clothing1m/noisy_train_key_list.txt", "0/00/0,90", "3/00/0,33")
    assert "The train split has 1 of the test images." in load("clothing1m", data_dir).notes


@pytest.mark.parametrize("name", LARGE_SETS)
def test_a_fingerprint_follows_sizes_but_not_the_place(data_dir, tmp_path, name):
    original = fingerprint(name, data_dir)
    assert fingerprint(name, shutil.copytree(data_dir, tmp_path / "copy")) == original
    image = load(name, data_dir).test.inputs.paths[0]
    os.truncate(image, 100)
    assert fingerprint(name, data_dir) != original
    os.truncate(image, 0)
    with pytest.raises(DataError, match="is empty"):
        fingerprint(name, data_dir)


def test_a_fingerprint_follows_labels_and_the_listing(data_dir):
    before = {name: fingerprint(name, data_dir) for name in ("clothing1m", "imagenet")}
    edit(data_dir / "clothing1m/noisy_label_kv.txt", "jpg 1", "jpg 2")
    (data_dir / "imagenet/train/n01440764/n01440764_0.JPEG").unlink()
    assert all(fingerprint(name, data_dir) != value for name, value in before.items())


@pytest.mark.parametrize("name", LARGE_SETS)
def test_a_whole_run_streams_from_the_files(data_dir, tmp_path, name):
    episodes = {"objective": "protonet", "ways": 2, "queries": 2, "test_episodes": 4}
    run = hnnlib.run(
        dataset=name,
        backbone="mlp",
        image_size=8,
        epochs=1,
        batch_size=2,
        max_epoch_steps=2,
        data_dir=data_dir,
        results_dir=tmp_path,
        **(episodes if LARGE_SETS[name].few_shot else {}),
    )
    assert (run.status, run.details["steps"]) == ("completed", 2)
    assert run.data["sizes"]["test"] == len(load(name, data_dir).test)
    assert any("where the published" in note for note in run.data["notes"])


@pytest.mark.parametrize(("name", "baseline"), [("clothing1m", "EMLC"), ("imagenet_lt", "GLMC")])
def test_the_notes_say_where_a_set_departs_from_its_baseline(data_dir, name, baseline):
    assert any(baseline in note for note in load(name, data_dir).notes)
