"""A saved model on raw data: `predict`, `score` and the `predict` command."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pytest import approx

import hnnlib
from hnnlib.__main__ import main
from hnnlib.errors import DataError, SettingsError

QUICK = {"method": "sgd", "epochs": 3, "device": "cpu", "save_model": True}
RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=120)
SALES = pd.DataFrame(
    {
        "order_id": [f"=A{row}" for row in range(120)],
        "shop": np.array(["north", "south", "east"])[(Y + (RNG.random(120) < 0.3)) % 3],
        "price": [f"${price:,.2f}" for price in 990 + 9 * Y + 9 * RNG.normal(size=120)],
        "age": np.where(np.arange(120) % 7, RNG.normal(size=120) + Y, np.nan),
        "t": 1_700_000_000 + 20 * Y + RNG.integers(40, size=120),
        "split": ["train"] * 90 + ["test"] * 30,
        "target": 10 * Y,
    }
)
NEW = SALES[90:]


def trained(folder, **settings):
    run = hnnlib.run(**QUICK, results_dir=folder, **settings)
    return run, hnnlib.load(run.model_path)


def printed(capsysbinary, *arguments):
    main(["predict", *map(str, arguments)])
    return list(csv.reader(io.StringIO(capsysbinary.readouterr().out.decode("utf-8-sig"))))


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("sales"), dataset=SALES, label_column="target")


def test_a_raw_table_in_any_form_scores_as_the_run_did(sales, tmp_path):
    run, model = sales
    NEW.to_csv(tmp_path / "new.csv.gz", sep=";")
    NEW.to_excel(tmp_path / "new.xlsx")
    NEW.to_parquet(tmp_path / "new.parquet")
    for new in (NEW, NEW.iloc[:, ::-1], NEW.to_dict("records"), *sorted(tmp_path.iterdir())):
        chances = model.predict_proba(new)[range(30), Y[90:]]
        assert float(-chances.log().mean()) == approx(run.metrics["nll"], rel=1e-4)
        assert 100 * model.score(new) == approx(run.metrics["accuracy"])
    torch.testing.assert_close(model.predict_proba(NEW.iloc[1]), model.predict_proba(NEW)[1:2])


def test_labels_are_matched_to_classes_by_their_value(sales):
    model, y = sales[1], NEW.target
    expected = np.mean(np.array(model.predict(NEW), int) == y)
    forms = y, y.tolist(), y.astype(float), y.astype(str), torch.tensor(y.tolist()), NEW[["target"]]
    assert {model.score(NEW, labels) for labels in forms} == {expected} and expected > 0.5
    assert model.score(NEW.rename(columns={"target": "y"}), "y") == expected
    with pytest.warns(UserWarning, match="no such class as '7'"):
        assert model.score(NEW[:2], [model.predict(NEW)[0], 7]) == 0.5


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0], "30 samples, but 1 labels"),
        ([0, None] * 15, "Label 1 is missing"),
        (["cat"] * 30, "no such class as 'cat'"),
        ("kind", "no column is named 'kind'"),
    ],
)
def test_unfit_labels_are_explained(sales, labels, message):
    with pytest.raises(DataError, match=message):
        sales[1].score(NEW, labels)


def test_an_array_of_features_is_in_the_table_s_units(sales):
    model = sales[1]
    assert model.feature_names == ("shop=east", "shop=north", "shop=south", "price", "age", "t")
    row = {"shop": "North", "price": "$1,001.50", "age": None, "t": 1_700_000_031}
    features = [0, 1, 0, 1001.5, SALES.age[:90].median(), 1_700_000_031]
    torch.testing.assert_close(model.predict_proba(row), model.predict_proba(features))
    with pytest.warns(UserWarning, match="'shop' never had the value 'west'"):
        unseen = model.predict_proba(row | {"shop": "west"})
    torch.testing.assert_close(unseen, model.predict_proba([0, 0, *features[2:]]))
    with pytest.warns(UserWarning, match="row 2 has no value that the model uses"):
        model.predict([row, dict.fromkeys(row, "n/a")])


def test_the_command_writes_a_table_s_rows_with_their_ids(sales, tmp_path, capsysbinary):
    run, model = sales
    NEW.drop(columns="target").to_csv(new := tmp_path / "new.csv", index=False)
    header, *rows = printed(capsysbinary, run.model_path, new)
    assert header == ["row", "order_id", "class", "p(0)", "p(10)", "p(20)"]
    assert rows[0][:2] == ["2", "'=A90"] and [row[2] for row in rows] == model.predict(NEW)
    assert np.array(rows)[:, 3:].astype(float) == approx(model.predict_proba(NEW).numpy())
    assert printed(capsysbinary, run.model_path, new, f"output={tmp_path}/out.csv") == []
    assert pd.read_csv(tmp_path / "out.csv").shape == (30, 6)
    for wrong in ([], [new, f"output={new}"], [new, "out=x.csv"]):
        with pytest.raises(SettingsError, match=r"MODEL DATA|overwrite|Unknown setting"):
            printed(capsysbinary, run.model_path, *wrong)
    for name in ("out.XLSX", "out.csv.gz", "out.parquet"):
        with pytest.raises(SettingsError, match="writes plain CSV"):
            printed(capsysbinary, run.model_path, new, f"output={tmp_path / name}")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"age": "60k"}, "row 2, column 4 .*'60k' is not plain"),
        ({"age": "60 lb"}, "'60 lb' is not plain"),
        ({"age": "none"}, "'none' is not a number.*zero_marks"),
        ({"price": " $-   "}, "zero_marks"),
        ({"age": -3.4e38}, "row 2, column 4 .*too large.*gap_marks"),
        ({"age": 1e20}, "1e\\+20 in 'age', which is far beyond"),
        ({"age": -9999}, "-9999 in 'age', which is far beyond"),
    ],
)
def test_a_new_table_gets_the_errors_of_training(sales, tmp_path, cells, message):
    NEW.assign(**cells).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(DataError, match=message):
        sales[1].predict(tmp_path / "new.csv")


def test_a_new_table_takes_the_settings_of_training(sales, tmp_path, capsysbinary):
    run, model = sales
    with pd.ExcelWriter(book := tmp_path / "both.xlsx") as writer:
        SALES.to_excel(writer, sheet_name="train")
        NEW.drop(columns="target").to_excel(writer, sheet_name="new")
    NEW.drop(columns="target").to_csv(bare := tmp_path / "bare.csv", header=False, index=False)
    NEW.assign(note="żółw").to_csv(polish := tmp_path / "pl.csv", encoding="cp1250")
    NEW.to_csv(marked := tmp_path / "marked.csv", na_rep="-9.97e36")
    for path, name, value in (
        (book, "sheet", "new"),
        (bare, "header_row", 0),
        (polish, "encoding", "cp1250"),
        (marked, "gap_marks", "-9.97e36"),
    ):
        with pytest.raises(DataError, match=f"{name}="):
            model.predict(path)
        found = model.predict_proba(path, **{name: value})
        torch.testing.assert_close(found, model.predict_proba(NEW))
        _, *rows = printed(capsysbinary, run.model_path, path, f"{name}={value}")
        assert [row[-4] for row in rows] == model.predict(NEW)


def test_a_model_keeps_the_settings_that_its_table_needed(tmp_path):
    rows = [f"{y};{'-   ' if n % 9 == 0 else f'{y + 1}.{n:03}'}" for n, y in enumerate(Y)]
    (tmp_path / "train.csv").write_text("\n".join(rows))
    settings = {"header_row": 0, "label_column": "1", "decimal": ",", "zero_marks": "-"}
    _, model = trained(tmp_path, dataset=tmp_path / "train.csv", **settings)
    (tmp_path / "new.csv").write_text("4.282\n -   \n")
    found = model.predict_proba(tmp_path / "new.csv")
    torch.testing.assert_close(found, model.predict_proba([[4282], [0]]))


def test_what_was_changed_is_shown_at_the_caller_s_line(sales, tmp_path, capsys):
    with pytest.warns(UserWarning, match="Gaps were imputed .* 'age'") as caught:
        sales[1].score(NEW)
    assert caught[0].filename == __file__
    NEW.to_csv(tmp_path / "new.csv")
    main(["predict", str(sales[0].model_path), str(tmp_path / "new.csv")])
    assert capsys.readouterr().err.startswith("Gaps were imputed")


def test_the_command_replaces_only_its_own_output_in_a_folder(sales, tmp_path):
    for name in ("train.csv", "new.csv"):
        NEW.to_csv(tmp_path / name)
    command = ["predict", str(sales[0].model_path), str(tmp_path)]
    with pytest.raises(DataError, match=r"no test table.*'new\.csv'"):
        main(command)
    test = (tmp_path / "new.csv").rename(tmp_path / "test.csv")
    with pytest.raises(SettingsError, match="overwrite"):
        main([*command, f"output={test}"])
    (other := tmp_path / "mine.csv").write_text("a,label\n1,2\n")
    with pytest.raises(SettingsError, match="would overwrite"):
        main([*command, f"output={other}"])
    for _ in range(2):
        main([*command, f"output={tmp_path / 'out.csv'}"])
    assert test.read_text() == NEW.to_csv() and len(pd.read_csv(tmp_path / "out.csv")) == 30


def test_hundreds_of_towns_are_learned_as_by_logistic_regression(tmp_path):
    town = np.random.default_rng(1).integers(300, size=3000)
    frame = pd.DataFrame({"town": [f"town {n}" for n in town], "label": town % 3})
    settings = QUICK | {"epochs": 5, "save_model": False, "results_dir": tmp_path}
    assert hnnlib.run(dataset=frame, **settings).metrics["accuracy"] > 97


def test_arrays_are_scored_and_predicted_from_their_file(tmp_path, capsysbinary):
    x, classes = SALES[["t"]].to_numpy(), np.array(["-1", "=é()", "@b"])
    y, path = classes[Y], tmp_path / "data.npz"
    np.savez(path, x_train=x[:90], y_train=y[:90], x_test=x[90:], y_test=y[90:])
    run, model = trained(tmp_path, dataset=path)
    assert model.score(path) == model.score(x[90:], y[90:]) == approx(run.metrics["accuracy"] / 100)
    np.savez(tmp_path / "new.npz", 1_700_000_000 + np.array([[-99], [199]]))
    header, *rows = printed(capsysbinary, run.model_path, tmp_path / "new.npz")
    assert header == ["index", "class", "p(-1)", "p(=é())", "p(@b)"]
    assert [row[:2] for row in rows] == [["0", "-1"], ["1", "'@b"]]
    for unlabelled in (tmp_path / "new.npz", x):
        with pytest.raises(DataError, match=r"lacks y|hold no labels"):
            model.score(unlabelled)


def test_images_are_scored_by_their_folders_or_a_list(tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)
    paths = [f"{s}/{label}/{n}.png" for s in ("train", "test") for label in "12" for n in range(4)]
    for number, path in enumerate(paths):
        (path := tmp_path / "=a" / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 100 * int(path.parent.name) + number).save(path)
    run, model = trained(tmp_path, dataset=tmp_path / "=a", backbone="mlp", image_size=4)
    listed = pd.DataFrame({"path": [f"=a/{p}" for p in paths[8:]], "label": [1] * 4 + [2] * 4})
    scores = [100 * model.score(given) for given in ("=a", "=a/test", listed)]
    assert scores == approx([run.metrics["accuracy"]] * 3)
    assert model.score(listed.assign(label=3 - listed.label)) == approx(1 - scores[0] / 100)
    _, *rows = printed(capsysbinary, run.model_path, "=a/test/2")
    (tmp_path / "=a/test/2/about.txt").touch()
    with pytest.warns(UserWarning, match="not images, and were left out: 'about"):
        assert len(model.predict("=a/test/2")) == 4
    listed.to_csv("listed.csv")
    with pytest.raises(SettingsError, match="overwrite"):
        printed(capsysbinary, run.model_path, "listed.csv", f"output={listed.path[0]}")
    assert [row[0].endswith(f"/2/{n}.png") for n, row in enumerate(rows)] == [True] * 4
    assert [row[1] for row in rows] == model.predict(listed)[4:] and rows[0][0][0] != "="
