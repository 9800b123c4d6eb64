import shutil

import numpy as np
import pytest

from hnnlib.datasets.user import load_path
from hnnlib.errors import DataError, MissingDataError


def test_unsplit_data_gets_a_seeded_stratified_split(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    labels = np.repeat([0, 1, 2], [50, 10, 1])
    np.savez(tmp_path / "data.npz", x=np.arange(61), y=labels)
    first, again, other = (load_path("~/data.npz", image_size=4, split_seed=s) for s in (0, 0, 1))
    assert first.train.class_counts(3).tolist() == [40, 8, 1]
    assert first.test.class_counts(3).tolist() == [10, 2, 0]
    rows = [int(x) for split in (first.train, first.test) for x in split.inputs]
    assert sorted(rows) == list(range(61))
    assert labels[rows].tolist() == first.train.labels.tolist() + first.test.labels.tolist()
    assert first.test.inputs.tolist() == again.test.inputs.tolist() != other.test.inputs.tolist()
    assert "Classes of one sample are used for training only: '2'." in first.notes


def fingerprint(path, **settings):
    return load_path(path, image_size=4, **settings).fingerprint


def test_a_path_that_cannot_be_used_says_what_can(tmp_path):
    with pytest.raises(MissingDataError, match=r"(?s)absent does not exist.*x_train"):
        load_path(tmp_path / "absent", image_size=4)
    for name, message in {"a.pkl": "not a kind of file", "a.xlsx": "Cannot read .*a.xlsx"}.items():
        (tmp_path / name).touch()
        with pytest.raises(DataError, match=message):
            load_path(tmp_path / name, image_size=4)


def test_a_folder_s_fingerprint_is_its_content(pictures, tmp_path):
    root = pictures("a/1.png", "a/2.png", "a/5.png", "b/3.png", "b/6.png")
    seen = [fingerprint(root)]
    pictures("a/.hidden.png", "b/Thumbs.db")
    assert fingerprint(shutil.copytree(root, tmp_path / "elsewhere")) == seen[0]
    for edit in (
        lambda: pictures("a/1.png"),
        lambda: (root / "a/2.png").rename(root / "b/2.png"),
        lambda: (root / "b").rename(root / "c"),
        lambda: pictures("c/4.png"),
        lambda: (root / "c/2.png").unlink(),
    ):
        edit()
        seen.append(fingerprint(root))
    assert len(set(seen)) == 6


def test_a_table_s_fingerprint_covers_the_images_that_it_lists(pictures, table):
    pictures("1.png", "2.png", "3.png", "4.png")
    path = table("path,label\ndata/1.png,a\ndata/2.png,b\ndata/3.png,a\ndata/4.png,b")
    original = fingerprint(path)
    pictures("unlisted.png")
    assert fingerprint(path) == original
    pictures("2.png")
    assert fingerprint(path) != original


def test_a_file_s_fingerprint_covers_its_values_and_label_column(table, tmp_path):
    path = table("x,label\n1,1\n1,2\n2,1\n2,2")
    original = fingerprint(path)
    assert fingerprint(shutil.copy(path, tmp_path / "b.csv"), label_column="Label") == original
    assert fingerprint(path, label_column="x") != original
    assert fingerprint(table("x,label\n3,1\n1,2\n2,1\n2,2")) != original
    for value in (0, 1):
        np.savez(tmp_path / f"{value}.npz", x=[value, 2, 3, 4], y=[0, 0, 1, 1])
    assert fingerprint(tmp_path / "0.npz") != fingerprint(tmp_path / "1.npz")
