import csv

import pytest

from hnnlib.datasets.data import TableForm
from hnnlib.datasets.request import TableOptions
from hnnlib.datasets.user import load_path
from hnnlib.datasets.user.labelled_table import LabelledTable
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_features import features_of
from hnnlib.errors import DataError

CLEAN = "wing,mass,label\n6.25,1100.5,mésange\n-7.5,12,<b>$2$\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME_AS_CLEAN = {
    "clean": (CLEAN, "utf-8"),
    "bom": (CLEAN, "utf-8-sig"),
    "windows": (EUROPEAN.replace("\n", "\r\n"), "cp1252"),
    "old mac line ends": (CLEAN.replace("\n", "\r"), "utf-8"),
    "unicode text": (EUROPEAN.replace(";", "\t"), "utf-16"),
    "utf-16 without a bom": (CLEAN, "utf-16-be"),
    "decomposed accents": (CLEAN.replace("é", "e\u0301"), "utf-8"),
    "sep line": ("sep=;\n" + EUROPEAN, "utf-8"),
    "title": ("Label, by wing;;\n;;\n\n" + EUROPEAN, "utf-8"),
    "empty rows": (CLEAN.replace("\n", "\n\n,,\n  \n"), "utf-8"),
    "header case": (CLEAN.replace("wing,mass,label", " Wing ,MASS\xa0, Label"), "utf-8"),
    "savetxt header": ("# " + CLEAN, "utf-8"),
    "trailing columns": (CLEAN.replace("\n", ",,\n"), "utf-8"),
    "pandas index": (",wing,mass,label\n0,6.25,1100.5,mésange\n1,-7.5,12,<b>$2$\n", "utf-8"),
    "row ids": ("wing,mass,ID,label\n6.25,1100.5,1,mésange\n-7.5,12,2,<b>$2$\n", "utf-8"),
    "markdown fence": (f"```csv\n{CLEAN}```\n", "utf-8"),
    "trailing minus": (CLEAN.replace("-7.5", "7.5-"), "utf-8"),
    "bars": (CLEAN.replace(",", " | "), "utf-8"),
    "spaces": (CLEAN.replace(",", " "), "utf-8"),
    "aligned": (" wing    mass  label \n 6.25  1100.5  mésange\n-7.5     12    <b>$2$ \n", "utf-8"),
    "savetxt with spaces": ("# " + CLEAN.replace(",", " "), "utf-8"),
    "write.table": (
        '"wing" "mass" "label"\n"1" 6.25 1100.5 "mésange"\n"2" -7.5 12 "<b>$2$"',
        "utf-8",
    ),
    "write.table with tabs": (
        "wing\tmass\tlabel\nx\t6.25\t1100.5\tmésange\ny\t-7.5\t12\t<b>$2$",
        "utf-8",
    ),
    "thousands comma": (CLEAN.replace("1100.5", '"1,100.5"'), "utf-8"),
    "thousands point": (EUROPEAN.replace("1100", "1.100"), "utf-8"),
    "typography": (EUROPEAN.replace("1100", "1\u202f100").replace("-", "\u2212"), "utf-8"),
}


def read(path, **options):
    return LabelledTable({"train": path}, TableOptions(**options)).read()


def read_vectors(path, names):
    return features_of(Table(path, names), TableForm.of_numbers(names))


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_saved_table_reads_as_the_clean_one(table, form):
    source = read(table(*SAME_AS_CLEAN[form]))
    assert source.splits["train"].inputs.tolist() == [[6.25, 1100.5], [-7.5, 12]]
    assert source.splits["train"].labels == ["mésange", "<b>$2$"]
    assert [column.name.lower() for column in source.draft.columns] == ["wing", "mass"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x;label\n1,250;a\n0,5;b", [1.25, 0.5]),
        ("x;label\n1.250;a\n0,5;b", [1250, 0.5]),
        ("x;label\n1,250;a\n0.5;b", [1250, 0.5]),
        ("x label\n1.250 a\n2 b", [1.25, 2]),
        ("x,label\n1.250,a\n2e1,b", [1.25, 20]),
        ("x,label\nTRUE,a\nFalse,b", [1, 0]),
    ],
)
def test_other_cells_settle_what_a_number_means(table, text, values):
    assert read(table(text)).splits["train"].inputs[:, 0].tolist() == values


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("1.0 2.000000e+00 1", "1 2 1"),
        ("1 1.0 1.5 1.50", "1 1 1.5 1.5"),
        ("1 \uff11 007", "1 1 007"),
        ("a A Na none", "a A Na none"),
        ("average good average", "average good average"),
    ],
)
def test_one_number_is_one_class_however_it_is_spelt(table, labels, expected):
    path = table("x,label\n" + "".join(f"0,{label}\n" for label in labels.split()))
    assert read(path).splits["train"].labels == expected.split()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nx,label\n1,a\n\n1_0,b", r"row 6, column 1 \('x'\): '1_0' is not a number"),
        ('x,label\n1,a\n"2;3",a', "row 3, column 1 .*not a number"),
        ("x,label\n$5,a\n€6,b", r"row 3, column 1 .*is not in \$"),
        ("x,label\n5%,a\n6,b", "row 3, column 1 .*is not in %"),
        ("x,label\nnan,a", "no column of features.*as empty: 'x'"),
        ("x,label\n1,a\n2,b\n3,NA", "row 4, column 2 .*'NA' marks a missing label"),
        ("x,y,label\n1,2,a\n1,1e39,b", "row 3, column 2 .*too large"),
        ("x;label\n2;a\n1,234;b", "row 3, column 1 .*decimal='.'"),
        ("x;label\n2;a\n1.234;b", "row 3, column 1 .*decimal='.'"),
        ("x;label\n1,5;a\n2.5;b", "row 3, column 1 .*a decimal mark that differs"),
        ("x,label\n1,5,a", "row 2, column 3: 'a' has no name"),
        ("x,label\n1,a\n2", r"row 3, column 2 \('label'\): the cell is empty"),
        ("x,label\n1,1\n2,NA", "row 3, column 2 .*missing label"),
        ("x,label\n1,cat\n2,Cat\n3,cat", "row 3, column 2 .*may or may not be the class 'cat'"),
        ("label,x\na,1\nb,2\nTotal,3", "row 4, column 1 .*totals"),
        ('x,label\n1,a\n2,"b\n3,a', "row 3: there is a stray quotation mark"),
        ("x,x,label\n1,2,a", "row 1, column 2 .*column 1 has this name"),
        ("x,label,split\n1,a,other", "row 2, column 3 .*not train, val or test"),
        ("Title\nx;labels\n1,5;a", "row 2: no column .*nearest is 'labels'.*label_column"),
        ("id,label\n1,a", "no column of features"),
        ("x,label\n", "no rows"),
        ("", "no header"),
        ("PK\x03\x04\x14\0\x06\0\x08", "workbook .* needs its own suffix"),
    ],
)
def test_an_error_names_the_file_row_and_column(table, text, message):
    with pytest.raises(DataError, match=r"table\.csv.*" + message):
        read(table(text))


def test_a_row_may_be_longer_than_the_longest_cell(table):
    width = csv.field_size_limit() // 40
    header = ",".join(f"{column:x>40}" for column in range(width))
    path = table(f"{header},label\n" + "0.5," * width + "a")
    assert read(path).splits["train"].inputs.tolist() == [[0.5] * width]


def test_split_and_label_columns(table):
    path = table("Kind,x,Split\n10,1,Train\n9,2,train\n-1,3,train\n9,4,valid\n10,5,TEST")
    data = load_path(path, image_size=4, label_column="kind")
    assert (data.classes, data.feature_names) == (("-1", "9", "10"), ("x",))
    assert data.train.labels.tolist() == [2, 1, 0]
    assert (data.val.inputs.tolist(), data.test.inputs.tolist()) == ([[4]], [[5]])


def test_a_table_of_images_written_on_another_system(pictures):
    root = pictures("img/a.png", "img/cafe\u0301.PNG", "b.png")
    rows = f"img\\a.png;x;train;?\nIMG/caf\u00e9.png;y;train;\n{root}/b.png;y;test;"
    (root / "list.csv").write_text("file;label;split;remark\n" + rows, encoding="utf-8")
    data = load_path(root / "list.csv", image_size=4)
    assert list(data.train.inputs.paths) == [f"{root}/img/a.png", f"{root}/img/cafe\u0301.PNG"]
    assert (data.test.labels.tolist(), data.feature_names) == ([1], None)
    assert "Left out, as the table lists images: 'remark'." in data.notes


def test_a_wrong_image_path_is_named(pictures, table):
    pictures("a.png")
    with pytest.raises(DataError, match=r"row 3, column 1 \('path'\).*there is no file"):
        load_path(table("path,label\ndata/a.png,x\ndata/gone/b.png,y"), image_size=4)


def test_vectors_for_prediction_are_matched_by_name(table):
    path = table("New birds\nremark;Body Mass;wing\nfine;1,5;2\n;3;4")
    assert read_vectors(path, ["wing", "body_mass"]).tolist() == [[2, 1.5], [4, 3]]
    with pytest.raises(DataError, match="no column is named 'beak'"):
        read_vectors(path, ["wing", "beak"])
    with pytest.raises(DataError, match=r"row 4, column 1 .*totals"):
        read_vectors(table("name,x\na,1\nb,2\nTotal,3"), ["x"])
    assert read_vectors(table("x\n1.5\n2"), ["x"]).tolist() == [[1.5], [2]]
    assert read_vectors(table("x\n1,5\n2"), ["x"]).tolist() == [[1.5], [2]]
    assert read_vectors(table("x,X\n1,2"), ["X", "x"]).tolist() == [[2, 1]]
