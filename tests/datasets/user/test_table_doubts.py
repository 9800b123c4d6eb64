"""What could be misread stops the run, and the setting that the error names settles it."""

import gzip
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest

from hnnlib.datasets.user import load_path, table_files
from hnnlib.errors import DataError

ROWS = np.arange(120)
Y = ROWS // 40
NOISE = np.random.default_rng(0).normal(size=120).round(4)


def read(path, **settings):
    return load_path(path, image_size=4, **settings)


@pytest.fixture
def saved(tmp_path):
    """Write a table of training rows, followed by one test row."""

    def write(sep=",", encoding="utf-8", label=Y, **columns):
        frame = pd.DataFrame(
            {n: np.resize(c, 120) for n, c in (columns | {"label": label}).items()}
        )
        frame = frame.assign(split=np.where(ROWS == 119, "test", "train"))
        frame.to_csv(tmp_path / "t.csv", sep=sep, index=False, encoding=encoding)
        return tmp_path / "t.csv"

    return write


@pytest.mark.parametrize(
    ("cells", "sep", "setting", "values"),
    [
        ([" 12.50 ", " -   ", " 7.00 "], ",", {"zero_marks": ["-"]}, [12.5, 0, 7]),
        ([" $1,200.00 ", " $-   ", " $(7.00)"], ",", {"zero_marks": ["-"]}, [1200, 0, -7]),
        (["1.200,00 €", "-   €", "7,00 €"], ";", {"zero_marks": ["-"]}, [1200, 0, 7]),
        (["1,200.00", "-", "7.00", "7.00"], ",", {"gap_marks": ["-"]}, [1200, 7, 7]),
        (["1", "none", "2", "3"], ",", {"zero_marks": ["none"]}, [1, 0, 2]),
        (["1", "None", "2", "3"], ",", {"gap_marks": ["none"]}, [1, 2, 2]),
        (["4.282", "921", "35"], "\t", {"decimal": ","}, [4282, 921, 35]),
        (["4.282", "921", "35"], ",", {"decimal": "."}, [4.282, 921, 35]),
        (["4,282", "1,500", "2"], "|", {"decimal": "."}, [4282, 1500, 2]),
        (["1", "-3.4028235e+38", "3", "3.4e38"], ",", {"gap_marks": ["3.4e38"]}, [1, 2, 3]),
        (["1", "-9999", "3", "2"], ",", {"gap_marks": ["-9999"]}, [1, 2, 3]),
        (["-1", "-999.9", "3", "1"], ",", {"gap_marks": ["-999.9"]}, [-1, 1, 3]),
        (["1", "1e20", "3", "2"], ",", {"gap_marks": ["1e20"]}, [1, 2, 3]),
    ],
)
def test_the_error_names_the_cell_and_its_setting(saved, cells, sep, setting, values):
    path = saved(sep, x=cells)
    with pytest.raises(DataError, match=rf"row [23], column 1 \('x'\).*{min(setting)}="):
        read(path)
    assert read(path, **setting).train.inputs[:3, 0].tolist() == pytest.approx(values)


@pytest.mark.parametrize(
    "cells",
    [
        ["300", "4.2k"],
        ["70", "150 lb"],
        ["5 kg", "7"],
        ["5%", "0.5"],
        ["$300", "$4k"],
        [f"{n}{'kM'[n % 2]}" for n in ROWS % 30 + 1],
        [str(n) if n % 3 else "<5" for n in ROWS % 40],
        [str(n / 8) if n % 3 == 0 else "ND" for n in ROWS % 60],
        [*"123" * 30, "two", *"123" * 10],
    ],
)
def test_a_column_that_mixes_readings_is_refused_unless_it_is_a_category(saved, cells):
    with pytest.raises(DataError, match=r"column 1 \('x'\).*categories"):
        read(saved(x=cells))
    assert read(saved(x=cells), categories=["x"]).input_shape == (len(set(cells)),)


@pytest.mark.parametrize(
    "cells",
    [
        ["none", "unknown", "missing", "mild"],
        ["NA", "EU", "", "AS"],
        ["+", "-", ""],
        ["0", "1", "2", "3+"],
        ["1st", "2nd", "3rd", "none"],
        ["1.1", "1.10", "2a", "2b"],
        ["Decile 3", "Market 2", "Junior 1", "Octane 95"],
        ["1.2.3", "1.2.4"],
        ["71yes", "no"],
        ["1 star", "2 stars", "3 stars"],
        ["Oct4", "Sept7"],
    ],
)
def test_each_category_is_a_feature(saved, cells):
    data = read(saved(x=cells, label=ROWS % 7))
    assert sorted(data.feature_names) == sorted(
        f"x={cell}" if len(cell) < 3 else f"x={cell.lower()}" for cell in cells
    )


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("date", pd.date_range("2021-03-01", periods=120).astype(str)),
        ("date", 44256 + Y * 9 + ROWS % 7),
        ("OrderDate", 44256.5 + ROWS),
        ("date", 20210301 + Y * 100 + ROWS % 7),
        ("visit", 20210301 + Y * 100 + ROWS % 7),
        ("created_at", 1_614_556_800 + 86_400 * ROWS),
        ("seen", ["1 March 2021", "2 Sept 2021"]),
        ("seen", ["01Mar2021", "12Apr2021"]),
        ("seen", ["03/2021", "2021/04", "01. 03. 2021", "2021年3月1日", "20210301T0930"]),
        ("seen", 202103010930 + ROWS % 7),
        ("date", ["2021-W09", "Q2 2021", "12/03"]),
        ("saledate", 44256 + ROWS % 40),
        ("timestamp", 1_614_556_800 + 86_400 * (ROWS % 50)),
        ("USUBJID", [f"S{row // 3}" for row in ROWS]),
        ("label_id", Y + 7),
        ("twin", np.where(ROWS % 10, 1.5 * Y, np.nan)),
        ("code", np.array(["u", "v", "w"])[Y]),
        ("rownames", 3 * ROWS + ROWS % 2),
        ("index", 3 * ROWS + ROWS % 2),
    ],
)
def test_dates_row_names_and_the_label_s_twin_are_features_only_on_request(saved, name, cells):
    path = saved(noise=NOISE, **{name: cells})
    data = read(path)
    assert data.feature_names == ("noise",) and any(repr(name) in note for note in data.notes)
    assert read(path, columns=[name]).feature_names[0].startswith(name)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Index", NOISE + Y),
        ("index", ROWS % 9),
        ("mass", Y + NOISE / 9),
        ("sales to date", 44256 + 9 * (ROWS % 50)),
        ("candidate", 44256 + 9 * (ROWS % 50)),
        ("balance", [-999, -450, 20, 3000]),
        ("mass", [0, 6e24, 2e27]),
        ("speed", [f"{n / 7:.2f} km/h" for n in ROWS]),
        ("span", [f"{n / 7:.2f} years" for n in ROWS]),
    ],
)
def test_a_measurement_is_kept(saved, name, cells):
    assert read(saved(noise=NOISE, **{name: cells})).feature_names == ("noise", name)


def test_one_hot_labels_are_left_out_but_one_class_s_trait_is_not(saved):
    assert read(saved(noise=NOISE, is_1=Y == 1, is_2=Y == 2)).feature_names == ("noise",)
    assert read(saved(noise=NOISE, feathers=Y == 1)).feature_names == ("noise", "feathers")


def test_numbers_that_follow_the_sorted_labels_are_refused(saved):
    path = saved(noise=NOISE, X=3 * ROWS + ROWS % 2)
    with pytest.raises(DataError, match=r"'X'.*ignore_columns"):
        read(path)
    assert read(path, columns=["noise", "X"]).feature_names == ("noise", "X")


def test_a_point_in_another_column_does_not_settle_thousands(saved):
    with pytest.raises(DataError, match=r"'4\.282' may have.*decimal="):
        read(saved("\t", noise=NOISE, x=["4.282", "921"]))


def test_the_error_names_the_odd_cell_though_it_comes_first(saved):
    with pytest.raises(DataError, match=r"row 2, .*'4\.2k' is not plain"):
        read(saved(x=["4.2k", "30", "7", "9"]))


def test_a_continuous_label_is_named_as_the_cause(saved):
    with pytest.raises(DataError, match=r"\('label'\).*classes, not measurements"):
        read(saved(x=NOISE, year=1900 + ROWS, label=3 * NOISE))


def test_a_gap_mark_is_no_class(saved):
    with pytest.raises(DataError, match="'-9' marks a missing label"):
        read(saved(x=NOISE, label=[0, 1, -9]), gap_marks=["-9"])


def test_a_class_may_have_its_column_s_name(saved):
    assert read(saved(x=NOISE, label=["label", "tag"])).classes == ("label", "tag")


def test_versions_are_not_merged(saved):
    path = saved(x=NOISE, label=[f"1.{n}" for n in range(1, 12)])
    with pytest.raises(DataError, match=r"'1\.10' may or may not be.*categories=\['label'\]"):
        read(path)
    assert len(read(path, categories=["label"]).classes) == 11


@pytest.mark.parametrize("name", [None, "cat", "dog", "9", "0", "3"])
def test_a_sample_is_never_taken_for_the_header(table, name):
    kinds = "0 9" if name in ("0", "9") else "cat dog"
    path = table("".join(f"{n % 5 + 0.5},{n % 4},{kinds.split()[n // 23]}\n" for n in range(40)))
    with pytest.raises(DataError, match="no header, pass header_row=0"):
        read(path, label_column=name)
    data = read(path, label_column="3", header_row=0)
    assert len(data.train) + len(data.test) == 40 and data.feature_names == ("1", "2")
    assert data.classes == tuple(kinds.split())


@pytest.mark.parametrize(
    ("first", "name"), [("red,big,0", "0"), ("1,2,Cat", "cat"), ("0.5,2.5,1.5,rare", "rare")]
)
def test_a_first_sample_is_no_header(table, first, name):
    with pytest.raises(DataError, match="header_row=0"):
        read(table(first + "\n1,2,0\n3,4,cat"), label_column=name)


def test_a_header_of_numbers_is_read(table):
    rows = "".join(f"{n / 4},{n % 5},{n % 3}\n" for n in range(30))
    assert read(table("0,1,2\n" + rows), label_column="2").feature_names == ("0", "1")
    data = read(table("450,600,7\n" + rows), label_column="7", header_row=1)
    assert data.feature_names == ("450", "600")


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("żółw gęś", "cp1250"),
        ("kočka pes", "cp1250"),
        ("кот пёс", "cp1251"),
        ("猫 狗", "gbk"),
        ("kuş köpek", "cp1254"),
    ],
)
def test_a_legacy_encoding_must_be_named(saved, words, encoding):
    path = saved(x=NOISE, label=words.split(), encoding=encoding)
    with pytest.raises(DataError, match="encoding="):
        read(path)
    assert set(read(path, encoding=encoding).classes) == set(words.split())


@pytest.mark.parametrize("words", ["mésange geai", "España Perú", "Größe Bär", "µg/m³ °C", "5€ £5"])
def test_windows_1252_is_read(saved, words):
    path = saved(x=NOISE, label=words.split(), encoding="cp1252")
    assert set(read(path).classes) == set(words.split())


def test_two_sheets_with_labels_need_a_choice(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        for sheet in ("old", "new"):
            pd.DataFrame({sheet: NOISE, "label": Y}).to_excel(book, sheet_name=sheet)
    for wrong in (None, "other"):
        with pytest.raises(DataError, match=r"'old', 'new'.*sheet='new'"):
            read(path, sheet=wrong)
    assert read(path, sheet="New").feature_names == ("new",)


def test_a_space_in_a_sheet_s_last_cell_is_nothing(tmp_path):
    book = openpyxl.Workbook()
    for row in (["x", "label"], *zip(NOISE, Y.tolist(), strict=True)):
        book.active.append(row)
    book.active["XFD1048576"] = " "
    book.save(tmp_path / "t.xlsx")
    data = read(tmp_path / "t.xlsx")
    assert (len(data.train) + len(data.test), data.feature_names) == (120, ("x",))


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_a_file_of_3_gib_is_refused_from_its_first_piece(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        if name.endswith("gz"):
            file.write(gzip.compress(b"1,a\n" * 2**22, 1) * 192)
        else:
            file.truncate(3 * 2**30)
    tracemalloc.start()
    with pytest.raises(DataError, match="over the limit"):
        read(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * table_files.MAX_ROW_BYTES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x," * 100_000 + "label\n", "100,001 cells"),
        ("x,label\n1,a\n" + "," * 5000 + "b", "row 3, column 5001"),
        ("x,label\n" + "".join(f"t{n % 1001},{n % 2}\n" for n in range(4004)), "1000 categories"),
    ],
    ids=["columns", "stray cell", "categories"],
)
def test_other_limits_are_named(table, text, message):
    with pytest.raises(DataError, match=message):
        read(table(text))
