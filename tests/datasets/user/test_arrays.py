import zipfile

import numpy as np
import pytest

from hnnlib.datasets.user import load_path
from hnnlib.datasets.user.arrays import read_npz
from hnnlib.errors import DataError

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 3, 5, 6), dtype=np.uint8)
X, Y = np.eye(3), np.array([1, 0, 1])


@pytest.fixture
def saved(tmp_path):
    def save(**arrays):
        np.savez_compressed(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return save


@pytest.fixture
def load(saved):
    def read(x, y):
        return load_path(saved(X_train=x, y_train=y, x_test=np.flip(x), y_test=y), image_size=99)

    return read


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (PIXELS, PIXELS),
        (PIXELS.transpose(0, 2, 3, 1), PIXELS),
        (PIXELS[:, 0], PIXELS[:, :1]),
        (PIXELS[:, 0, :, :, None], PIXELS[:, :1]),
        (np.asfortranarray(PIXELS.astype(">i8")), PIXELS),
        (PIXELS.astype(np.float16), PIXELS),
        (np.maximum(PIXELS - 0.3, 0), PIXELS),
        (PIXELS / 256, np.float32(PIXELS / 256)),
        (PIXELS / 64, np.float32(PIXELS / 64)),
        (PIXELS - 128.0, np.float32(PIXELS - 128.0)),
        (PIXELS > 99, np.float32(PIXELS > 99)),
        (PIXELS[:, 0, 0], np.float32(PIXELS[:, 0, 0])),
        (PIXELS[:, 0, 0, 0], np.float32(PIXELS[:, 0, 0, :1])),
    ],
)
def test_inputs_of_any_type_and_layout(load, given, expected):
    data = load(given, Y)
    np.testing.assert_array_equal(data.train.inputs.numpy(), expected, strict=True)
    assert data.val is None and not data.mirror and data.train.inputs.is_contiguous()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((3, 8, 3), (3, 3, 8)),
        ((3, 4, 4), (3, 4, 4)),
        ((6, 6, 9), (9, 6, 6)),
        ((2, 7, 9), (2, 7, 9)),
    ],
)
def test_a_doubtful_channel_axis_follows_the_stated_rule(load, given, expected):
    data = load(np.zeros((3, *given)), Y)
    assert data.input_shape == expected
    assert "were read as" in data.notes[0]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["é", "<b>", "é"], ("<b>", "é")),
        ([b"dog", b"cat", b"dog"], ("cat", "dog")),
        ([2**62 + 1, -5, 2**62 + 1], ("-5", "4611686018427387905")),
        ([10.0, 9.0, 10.0], ("9", "10")),
        ([[10], [9], [10]], ("9", "10")),
        ([[0, 0, 1.0], [1, 0, 0], [0, 0, 1]], ("0", "2")),
        ([True, False, True], ("False", "True")),
    ],
)
def test_labels_of_any_kind(load, labels, classes):
    data = load(X, np.array(labels))
    assert (data.classes, data.train.labels.tolist()) == (classes, [1, 0, 1])


def test_a_validation_split_is_kept(saved):
    path = saved(x_train=X, y_train=Y, x_val=2 * X, y_val=Y, x_test=3 * X, y_test=Y, about=Y)
    data = load_path(path, image_size=4)
    assert [split.inputs.max() for split in (data.train, data.val, data.test)] == [1, 2, 3]
    assert data.notes == ("Arrays that were not used: 'about'.",)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [[0, 1], [2, np.nan], [0, 0]], "y": Y}, r"x\[1, 1\] = nan"),
        ({"x": 1e300 * X, "y": Y}, r"x\[0, 0\] = 1e\+300"),
        ({"x": X, "y": [0, 0.5, 1]}, r"y\[1\] = 0.5 is not a whole number"),
        ({"x": X, "y": [0, 1, np.inf]}, r"y\[2\] = inf"),
        ({"x": X, "y": [[0, 1], [1, 1], [1, 0]]}, r"y\[1\].*not one-hot"),
        ({"x": X, "y": Y[:2]}, "3 samples .* 2 labels"),
        ({"x": X, "y": Y.astype(object)}, "y holds Python objects"),
        ({"x": X.astype(str), "y": Y}, "real numbers"),
        ({"x": X, "y": [1, 1, 1]}, "only one class"),
        ({"arr_0": X}, "lacks x_train and y_train; it holds 'arr_0'"),
        ({"x": X, "y": Y, "x_test": X}, "lacks y_test"),
        ({"x": X, "x_train": X, "y": Y}, "both x and x_train"),
        ({"x": X, "y": Y, "x_test": X[:0], "y_test": Y[:0]}, "x_test holds no samples"),
        ({"x": X, "y": Y, "x_test": X[:, :2], "y_test": Y}, "differ in shape"),
        ({"x": PIXELS / 255, "y": Y, "x_test": PIXELS, "y_test": Y}, "different units"),
    ],
)
def test_bad_arrays_are_named(saved, arrays, message):
    with pytest.raises(DataError, match=r"data\.npz.*" + message):
        load_path(saved(**arrays), image_size=4)


def test_no_damage_escapes_as_another_error(saved):
    path = saved(x=X, y=Y)
    content = path.read_bytes()
    for position in range(0, len(content), 3):
        path.write_bytes(content[:position] + b"\xff" + content[position + 1 :])
        try:
            np.testing.assert_array_equal(read_npz(path).splits["train"].inputs, X)
        except DataError as error:
            assert "data.npz" in str(error)


@pytest.mark.parametrize(("claimed", "message"), [(None, "too short"), (2**30, "would unpack")])
def test_a_bomb_is_refused_from_its_headers(tmp_path, claimed, message):
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w") as archive:
        for name in ("x.npy", "y.npy"):
            with archive.open(name, "w") as member:
                header = {"descr": "|u1", "fortran_order": False, "shape": (2**29,)}
                np.lib.format.write_array_header_1_0(member, header)
            if claimed:
                archive.getinfo(name).file_size = claimed
    with pytest.raises(DataError, match=message):
        read_npz(tmp_path / "bomb.npz")
