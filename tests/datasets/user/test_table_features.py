import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from hnnlib.datasets.user import load_path
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_features import features_of
from hnnlib.experiments.planning.plan import make_plan

ROWS = np.arange(120)
Y = ROWS // 40
NOISE = np.random.default_rng(0).normal(size=120).round(4)
BASE = pd.DataFrame({"noise": NOISE, "label": Y, "split": np.where(ROWS % 4, "train", "test")})
TRAIN = (BASE.split == "train").to_numpy()


@pytest.fixture(params=["file", "frame"])
def load(request, tmp_path):
    def read(frame, **settings):
        frame.to_csv(tmp_path / "t.csv", index=False)
        given = frame if request.param == "frame" else tmp_path / "t.csv"
        return load_path(given, image_size=4, **settings)

    return read


def test_features_are_scikit_learn_s_fitted_on_the_training_rows(load):
    age = np.where(ROWS % 7, np.where(TRAIN, NOISE, 50 + NOISE), np.nan)
    sex = np.where(ROWS == 0, "other", np.where(ROWS % 3, "male", "female"))
    frame = BASE.assign(sex=sex, age=age)
    peer = make_column_transformer(
        ("passthrough", ["noise"]),
        (OneHotEncoder(handle_unknown="ignore"), ["sex"]),
        (SimpleImputer(strategy="median"), ["age"]),
    ).fit(frame[TRAIN])
    data = load(frame)
    np.testing.assert_allclose(data.train.inputs, peer.transform(frame[TRAIN]), rtol=1e-6)
    np.testing.assert_allclose(data.test.inputs, peer.transform(frame[~TRAIN]), rtol=1e-6)
    assert data.feature_names == ("noise", "sex=female", "sex=male", "age")
    assert list(data.columns) == list(frame) and "18 gaps" in data.columns["age"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["5%", "12.5 %", "-1%"], [0.05, 0.125, -0.01]),
        (["$5.00", "$1,200", "($3.50)"], [5, 1200, -3.5]),
        (["5,50 €", "1.200 €", "-3 €"], [5.5, 1200, -3]),
        (["5.5 kg", "6kg", "0"], [5.5, 6, 0]),
        (["1", "#DIV/0!", "3"], [1, 2, 3]),
        ([True, False, True], [1, 0, 1]),
    ],
)
def test_numbers_lose_their_units(load, cells, values):
    data = load(BASE.assign(x=cells * 40))
    np.testing.assert_allclose(data.train.inputs[:, 1], np.array(values * 40)[TRAIN], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("sample_id", ROWS, "IDs"),
        ("PassengerId", 7 * ROWS + 1000, "IDs"),
        ("patient id", ROWS // 3, "IDs"),
        ("Subject", [f"S{row // 3}" for row in ROWS], "IDs"),
        ("n", ROWS[::-1] + 1, "row numbers"),
        ("tag", [f"S{row:03}" for row in ROWS], "free text or IDs"),
        ("Remarks", [f"seen, {row} times" if row % 9 == 1 else "" for row in ROWS], "free text"),
        ("day", pd.date_range("2024-01-01", periods=120), "dates"),
        ("when", ["1/2/2024", "13/2/2024"] * 60, "dates"),
        ("checked", "yes", "all one value"),
        ("spare", np.nan, "empty"),
    ],
)
def test_a_column_with_nothing_to_learn_is_left_out_with_a_note(load, name, cells, reason):
    data = load(BASE.assign(**{name: cells}))
    assert data.feature_names == ("noise",) and reason in data.columns[name]
    assert any(repr(name) in note and reason in note for note in data.notes)


def test_settings_choose_and_ignore_columns(load):
    frame = BASE.assign(sample_id=ROWS, other=-NOISE)
    assert load(frame, columns=["Sample ID", "other"]).feature_names == ("sample_id", "other")
    ignoring = load(frame, ignore_columns=["noise", "split"])
    assert ignoring.feature_names == ("other",) and len(ignoring.test) == 24


def test_an_offset_does_not_erase_a_feature(load):
    data = load(BASE.assign(t=1_700_000_000 + ROWS % 5, one=(NOISE + 0.3) - NOISE))
    assert data.test.inputs[:, 1].tolist() == (ROWS[~TRAIN] % 5 - 2).tolist()
    assert data.offsets == (0, 1_700_000_002, 0)


def test_a_column_s_own_decimal_mark_settles_a_new_cell(load):
    form = load(BASE.assign(price=["5,50 €", "7 €"] * 60)).table
    new = Table(pd.DataFrame({"noise": ["0.5"], "price": ["1.200 €"]}), [])
    assert features_of(new, form).tolist() == [[0.5, 1200]]


def test_a_word_that_may_mark_a_missing_label_is_noted(load):
    data = load(BASE.assign(label=np.array(["Mild", "None", "Severe"])[Y]))
    assert len(data.classes) == 3 and "'None' was taken as a class" in " ".join(data.notes)


@pytest.mark.parametrize(
    ("change", "renamed"),
    [
        ({"more": -NOISE}, False),
        ({"id": ROWS}, False),
        ({"sample_id": ROWS}, True),
        ({"t": 1_700_000_000 + ROWS % 5}, True),
        ({"Index": NOISE}, True),
        ({"noise": NOISE[ROWS // 2]}, True),
        ({"label": ["1.5", "1.50", "2"] * 40}, True),
    ],
)
def test_a_run_is_renamed_only_if_the_release_read_its_table_differently(tmp_path, change, renamed):
    BASE.assign(**change).to_csv(path := tmp_path / "t.csv", index=False)
    fingerprint = make_plan({"dataset": path, "device": "cpu"}).data_fingerprint
    assert (fingerprint != load_path(path, image_size=4).fingerprint) == renamed
