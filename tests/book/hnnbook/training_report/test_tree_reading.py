from pathlib import Path

import pandas as pd
import pytest

from hnnbook.training_report.tree_reading import (
    as_hierarchy,
    read_levels,
    read_parents,
    tree_of_levels,
)
from hnnlib.errors import DataError

CLASSES = ["cat", "dog", "trout", "2"]
LINEAGES = (
    ("animal", "mammal", "cat"),
    ("animal", "mammal", "dog"),
    ("animal", "trout"),
    ("plant", "2"),
)
PARENTS = "class,parent\ncat,mammal\ndog,mammal\nmammal,animal\ntrout,animal\n2,plant\n"


def written(folder, text, encoding="utf-8"):
    (folder / "tree.csv").write_text(text, encoding, newline="")
    return folder / "tree.csv"


@pytest.mark.parametrize(
    "text",
    [
        PARENTS,
        "\ufeffMy tree\r\n\r\n" + PARENTS.replace(",", "; ").replace("\n", "\r\n") + ";\r\n",
        PARENTS.replace("cat", " Cat").replace("dog,mammal", "dog,Mammal").replace("2", "2.0"),
        PARENTS + "animal,NA\nplant,-\ncat,mammal\n",
        PARENTS + "animal,life\nplant,life\nlife,\n",
        "Parent,Note,Name\nmammal,a pet,cat\nmammal,,dog\nanimal,,mammal\nanimal,,trout\nplant,,2",
    ],
)
def test_a_table_of_parents_as_people_type_it(tmp_path, text):
    assert read_parents(written(tmp_path, text), CLASSES).lineages == LINEAGES


def test_a_workbook_a_dict_and_a_series_are_tables_of_parents(tmp_path):
    parents = {"cat": "mammal", "dog": "mammal", "mammal": "animal", "trout": "animal"}
    parents |= {2: "plant", "plant": None}
    series = pd.Series(parents, name="parent").rename_axis("class")
    series.to_excel(tmp_path / "tree.xlsx")
    for given in (parents, series, series.to_frame(), str(tmp_path / "tree.xlsx")):
        assert read_parents(as_hierarchy(given), CLASSES).lineages == LINEAGES


@pytest.mark.parametrize(
    "text, message",
    [
        (PARENTS.partition("\n")[2], "No column is named 'parent'.*header such as class,parent"),
        (PARENTS + ",plant\n", "has the parent 'plant', but no class"),
        (PARENTS + "Cat,plant\n", r"tree\.csv: 'cat' has two parents"),
        (PARENTS.replace("trout", "truot"), "lacks classes of the data: 'trout'.*'truot'"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_parents(written(tmp_path, text), CLASSES)


def test_text_is_a_file_or_columns():
    assert as_hierarchy("no/such/tree.csv") == Path("no/such/tree.csv")
    assert as_hierarchy("family, Order (APG)") == ("family", "Order (APG)")
    assert as_hierarchy(3) == as_hierarchy([3]) == as_hierarchy("['3']") == ("3",)
    with pytest.raises(DataError, match="is not a file"):
        read_parents(Path("no/such/tree.csv"), CLASSES)


def of_columns(folder, rows, names):
    path = written(folder, "x,label,Group,kingdom\n" + "".join(f"0,{row}\n" for row in rows))
    return tree_of_levels(read_levels(str(path), names), CLASSES)


ROWS = ["cat,mammal,animal", "cat,,", "dog,Mammal,animal", "trout,NA,animal", "2.0,plant,plant"]


@pytest.mark.parametrize("names", [["group", "kingdom"], ["kingdom", "group"]])
def test_label_columns_in_any_order_and_with_gaps(tmp_path, names):
    tree = of_columns(tmp_path, ROWS, names)
    assert tree.level_names == ("kingdom", "group", "label")
    assert tree.lineages == (*LINEAGES[:2], ("animal", "trout", "trout"), ("plant", "plant", "2"))


def test_a_groups_parent_need_be_typed_only_once(tmp_path):
    rows = ["cat,mammal,animal", "dog,mammal,", "trout,fish,animal", "2,tree,"]
    lineages = of_columns(tmp_path, rows, ["kingdom", "group"]).lineages
    assert lineages == (*LINEAGES[:2], ("animal", "fish", "trout"), ("tree", "tree", "2"))


@pytest.mark.parametrize(
    "row, names, message",
    [
        ("cat,fish,animal", ["group"], "column 'group' of hierarchy: 'cat' has two parents"),
        ("trout,plant,", ["group", "kingdom"], "has two parents"),
        ("dog,,", ["grop"], "No column is named 'grop'"),
    ],
)
def test_columns_that_are_no_tree_are_refused(tmp_path, row, names, message):
    with pytest.raises(DataError, match=message):
        of_columns(tmp_path, [*ROWS, row], names)
