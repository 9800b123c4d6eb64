import pickle

import pandas as pd
import pytest

from hnnlib.datasets.user import load_path, read_table
from hnnlib.errors import DataError, SettingsError
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.planning.settings import Settings

BIRDS = pd.DataFrame(
    {
        "wing": [1.234, 2.5, None, 4.0, 5.125, 6.0],
        "sex": ["f", "m", "m", None, "f", "m"],
        "label": [1, 2, 1, 2, 1, 2],
        "split": ["train"] * 4 + ["test"] * 2,
    }
)
TRAIN = [[1.234, 0, 1, 0], [2.5, 0, 0, 1], [2.5, 0, 0, 1], [4, 1, 0, 0]]
TEST = [[5.125, 0, 1, 0], [6, 0, 0, 1]]


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Birds"]}).to_excel(book, sheet_name="Notes")
        BIRDS.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)


def folder(path):
    path.mkdir()
    BIRDS[:4].drop(columns="split").to_csv(path / "birds_train.csv")
    BIRDS[4:][["label", "sex", "wing"]].to_parquet(path / "Test.parquet")
    BIRDS[["label"]].to_csv(path / "sample_submission.csv")


WRITERS = {
    **dict.fromkeys(["a.csv", "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.zip"], BIRDS.to_csv),
    "a.tsv.gz": lambda path: BIRDS.to_csv(path, sep="\t", decimal=","),
    "a.txt": lambda path: BIRDS.to_csv(path, sep=" ", na_rep="NA", index_label=False, quoting=2),
    "a.parquet": BIRDS.to_parquet,
    "a.xlsx": BIRDS.to_excel,
    "sheets.xlsx": workbook,
    "folder": folder,
}


def assert_reads_as_birds(given):
    data = load_path(given, image_size=4)
    assert data.train.inputs.tolist() == [pytest.approx(row) for row in TRAIN]
    assert data.test.inputs.tolist() == TEST
    assert (data.classes, data.train.labels.tolist()) == (("1", "2"), [0, 1, 0, 1])


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_reads_alike(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_reads_as_birds(tmp_path / name)
    assert read_table(tmp_path / name, names=["label"]).label.tolist() == list("121212")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet", "a.xlsx"])
def test_a_truncated_file_is_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DataError, match=f"Cannot read .*{name}"):
        load_path(path, image_size=4)


def test_a_dataframe_of_any_types_reads_alike():
    typed = BIRDS.astype({"sex": "category", "label": float, "wing": "float32"})
    for frame in (
        BIRDS,
        typed,
        BIRDS.convert_dtypes(),
        BIRDS.astype(object),
        BIRDS.set_index("label"),
    ):
        assert_reads_as_birds(frame)


def test_a_dataframe_names_its_run_by_content_and_reaches_a_worker():
    frames = BIRDS, BIRDS.copy(), BIRDS.assign(wing=BIRDS.wing + 1e-9)
    first, same, other = (make_plan({"dataset": frame, "device": "cpu"}) for frame in frames)
    assert first.id == same.id != other.id
    assert_reads_as_birds(pickle.loads(pickle.dumps(first.settings)).dataset)


def test_a_test_file_with_no_labels_is_left_out_with_a_note(tmp_path):
    BIRDS.drop(columns="split").to_csv(tmp_path / "train.csv")
    BIRDS[["wing", "sex"]].to_csv(tmp_path / "test.csv")
    data = load_path(tmp_path, image_size=4)
    assert len(data.train) + len(data.test) == 6
    assert "test.csv has no labels, so it was left out." in data.notes
    BIRDS.to_csv(tmp_path / "test.csv")
    assert load_path(tmp_path, image_size=4).fingerprint != data.fingerprint


def test_numbers_are_taken_as_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2024").mkdir()
    BIRDS.set_axis([1, 2, 3, "split"], axis=1).to_csv("2024/train.csv", index=False)
    plan = make_plan({"dataset": 2024, "label_column": 3, "ignore_columns": 2, "device": "cpu"})
    assert plan.source.load(plan.request).feature_names == ("1",)


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("Mass (g)", ("Mass (g)",)),
        ("5' end, age [y],", ("5' end", "age [y]")),
        ('["wing, left", "3"]', ("wing, left", "3")),
        ("('a', 'b')", ("a", "b")),
    ],
)
def test_columns_are_named_as_on_a_command_line(typed, names):
    assert Settings(columns=typed).columns == names


def test_an_encoding_is_checked_and_has_one_name(table):
    settings = {"dataset": table(BIRDS.to_csv().replace("f", "ż"), "cp1250"), "device": "cpu"}
    assert len({make_plan(settings | {"encoding": e}).id for e in ("cp1250", "Windows-1250")}) == 1
    with pytest.raises(SettingsError, match="no such encoding"):
        make_plan(settings | {"encoding": "polish"})
    with pytest.raises(DataError, match=r"row 2: this is not text in utf-8.*encoding="):
        make_plan(settings | {"encoding": "utf8"})


def test_a_folder_s_other_tables_are_named(tmp_path):
    folder(tmp_path / "birds")
    notes = load_path(tmp_path / "birds", image_size=4).notes
    assert "These tables name no split, and were left out: 'sample_submission.csv'." in notes
