import pytest
import torch

from hnnlib.datasets.user import load_path
from hnnlib.errors import DataError


def contents(data, split):
    """Each image's class by its grey level."""
    levels = split.inputs.read(torch.arange(len(split)))[:, 0, 0, 0].tolist()
    return {level: data.classes[label] for level, label in zip(levels, split.labels, strict=True)}


@pytest.mark.parametrize(
    ("train", "val", "test"),
    [
        ("train", "val", "test"),
        ("Training", "VALID", "test_set"),
        ("zip/seg_train", "zip/val2017", "zip/seg_test"),
    ],
)
def test_labels_follow_names_in_every_split(pictures, train, val, test):
    root = pictures(
        f"{train}/ant/1.png", f"{train}/bee/1.JPG", f"{val}/bee/1.png", f"{test}/bee/1.png"
    )
    data = load_path(root, image_size=4)
    assert contents(data, data.train) == {10: "ant", 20: "bee"}
    assert (contents(data, data.val), contents(data, data.test)) == ({30: "bee"}, {40: "bee"})
    assert data.mirror and data.input_shape == (3, 4, 4)
    assert "Classes with no test sample: 'ant'." in data.notes


def test_val_serves_as_test_when_there_is_none(pictures):
    data = load_path(pictures("train/a/1.png", "train/b/1.png", "val/a/1.png"), image_size=4)
    assert data.val is None and len(data.train) == 2
    assert contents(data, data.test) == {30: "a"}
    assert "serves as the test split" in data.notes[0]


def test_litter_is_skipped_and_other_files_are_reported(pictures):
    root = pictures(
        *("car/1.png", "car/more/2.png", "train/1.png", "train/2.png", "cover.png"),
        *(".ipynb_checkpoints/1.png", "__MACOSX/car/1.png", "car/._1.png", "car/@eaDir/1.png"),
        *("car/Thumbs.db", "desktop.ini", "train/notes.txt"),
    )
    (root / "loop").symlink_to(".")
    data = load_path(root, image_size=4)
    everything = contents(data, data.train) | contents(data, data.test)
    assert everything == {10: "car", 20: "car", 30: "train", 40: "train"}
    assert data.notes[0].endswith(": 'cover.png', 'loop', 'train/notes.txt'.")
    assert data.notes[1].endswith("subfolders: 'car'.")


def test_accents_name_one_class_however_they_are_stored(pictures):
    root = pictures("train/caf\u00e9/1.png", "train/tea/1.png", "test/cafe\u0301/1.png")
    data = load_path(root, image_size=4)
    assert contents(data, data.test) == {30: "caf\u00e9"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("1.png 2.png", "has images but no class folders"),
        ("a/1.png a/2.png", "only one class to train on, 'a'"),
        ("a/1.png b/1.png", "cannot be split"),
        ("train/1.png test1/1.png", "no class folders"),
        ("train/a/1.png train/b/1.png test/1.png", "test has images but no class folders"),
        ("train/a/1.png train/b/1.png test/a/.keep", "test has no images"),
        ("train/a/1.png train/b/1.png test/c/1.png", "test split .* no training sample: 'c'"),
        ("val/a/1.png test/a/1.png", "no train split"),
        ("train/a/1.png val/a/1.png valid/a/1.png", "Both .* name the val split"),
        ("train/steam/1.png car/van/1.png", "splits or classes"),
        ("a/1.png a/2.png b/1.png b/2.heic", r"2\.heic"),
    ],
)
def test_a_wrong_layout_is_explained(pictures, names, message):
    with pytest.raises(DataError, match=message):
        load_path(pictures(*names.split()), image_size=4)


def test_a_damaged_test_image_is_found_before_training(pictures):
    root = pictures("train/a/1.png", "train/b/1.png", "test/a/cut.png")
    cut = root / "test/a/cut.png"
    cut.write_bytes(cut.read_bytes()[:45])
    with pytest.raises(DataError, match=r"cut\.png"):
        load_path(root, image_size=4)
