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
    assert "These classes have no test sample: 'ant'." in data.notes


@pytest.mark.parametrize(
    ("train", "test", "others", "left_out"),
    [
        ("seg_train/{}", "seg_test/{}", "seg_pred/1.png", "seg_pred"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "seg_pred/seg_pred/1.png", "seg_pred"),
        ("SegTrain/{}", "CTTest/{}", "", None),
        ("train2017/{}", "val2017/{}", "misc/1.png", "misc"),
        ("train/images/{}", "val/images/{}", "test/images/1.png", "test"),
        ("train/{}", "valid/{}", "test/1.png", "test"),
        ("train/{}", "valid/{}", "test/unknown/1.png", "test"),
        ("train/{}", "test/{}", "test2/1.png", "test2"),
        ("train/{}", "test/{}", "train_old/cat/1.png", "train_old"),
        ("train/{}", "test/{}", "train/unsup/1.png", "train/unsup"),
        ("data/train/{}", "data/test/{}", "docs/1.png", "docs"),
        ("{}/train", "{}/test", "", None),
        ("zip/{}/Training", "zip/{}/Validation", "zip/Unlabeled/1.png", "zip/Unlabeled"),
        ("{0}/{0}_train", "{0}/{0}_test", "cat/pred/1.png", "cat/pred"),
        ("{}", "{}/test", "", None),
    ],
)
def test_splits_lie_above_or_below_the_classes(pictures, train, test, others, left_out):
    names = [f"{split.format(name)}/1.png" for split in (train, test) for name in ("cat", "dog")]
    data = load_path(pictures(*names, *others.split()), image_size=4)
    assert contents(data, data.train) == {10: "cat", 20: "dog"} and len(data.train) == 2
    assert contents(data, data.test) == {30: "cat", 40: "dog"} and data.val is None
    noted = [note.split(": ")[1] for note in data.notes if "left out" in note.lower()]
    assert noted == ([f"{left_out!r}."] if left_out else [])


@pytest.mark.parametrize(
    ("classes", "unlabelled"),
    [
        ("train/a train/b", "test"),
        ("train/a train/b", "to sort"),
        ("seg_train/a seg_train/b", "seg_pred"),
        ("labelled/a labelled/b", "unlabelled"),
        ("a b", "unlabeled_images"),
        ("a b", "no_label"),
        ("a b", "test"),
    ],
)
def test_unlabelled_images_are_no_class(pictures, classes, unlabelled):
    names = [f"{folder}/{n}.png" for folder in (*classes.split(), unlabelled) for n in (1, 2)]
    data = load_path(pictures(*names), image_size=4)
    everything = contents(data, data.train) | contents(data, data.test)
    assert everything == {10: "a", 20: "a", 30: "b", 40: "b"}
    assert f"These unlabelled, empty or extra folders were left out: {unlabelled!r}." in data.notes


@pytest.mark.parametrize(
    "folders",
    [
        "pred prey",
        "control test",
        "blurred invalid valid",
        "cat test_tube train_station",
        "cat/a test_tube/b train_station/c",
        "animal/cat vehicle/car vehicle/train",
        "cat dog unknown",
    ],
)
def test_classes_may_be_named_like_splits(pictures, folders):
    names = [f"{folder}/{n}.png" for folder in folders.split() for n in (1, 2)]
    data = load_path(pictures(*names), image_size=4)
    everything = contents(data, data.train) | contents(data, data.test)
    assert everything == {10 * n: name.split("/")[0] for n, name in enumerate(names, 1)}


def test_a_class_called_train_may_have_splits_and_another_none(pictures):
    root = pictures("car/1.png", "train/train/1.png", "train/test/1.png")
    data = load_path(root, image_size=4)
    assert contents(data, data.train) == {10: "car", 20: "train"}
    assert contents(data, data.test) == {30: "train"}


def test_classes_that_differ_only_in_case_or_spacing_are_refused(pictures):
    classes = ("A", "a", "cat", "Cat", "dog", "red fox", "red_fox")
    root = pictures(*(f"{c}/{n}.png" for c in classes for n in (1, 2)))
    with pytest.raises(DataError, match=r"spacing: 'Cat', 'cat', 'red fox', 'red_fox'\. Merge"):
        load_path(root, image_size=4)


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
    assert data.notes[1].endswith(": 'cover.png', 'loop', 'train/notes.txt'.")
    assert data.notes[2].endswith("subfolders: 'car'.")
    assert data.notes[0] == "These were read as classes, not as splits: 'train'."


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
        ("train/1.png test/a/1.png test/b/1.png", "train has images but no class folders"),
        ("a/train/1.png a/test/1.png a/testing/1.png b/train/1.png", "Both .* the test split"),
        ("a/1.png b/1.png test/a/1.png test/b/1.png", "splits or classes"),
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
