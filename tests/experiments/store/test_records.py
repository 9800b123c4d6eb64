import json
import re

import pytest
from support.small_runs import PLAIN, small

import hnnlib
from hnnlib.errors import RecordError
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.store import records
from hnnlib.experiments.store.formats import Format
from hnnlib.experiments.store.records import read_record, write_record

# Every later release must open this. Its numbers are made up.
FORMAT_1 = """{
"format_version": 1,
"id": "0123456789abcdef",
"algorithm_version": 1,
"status": "completed",
"divergence": null,
"settings": {"dataset":"digits","seed":3},
"data": {"sizes":{"train":8,"val":2,"test":2},"classes":["a","b"],"notes":[]},
"results": {"accuracy":50.0,"nll":0.75,"c":1},
"details": {"steps":4},
"curves": {"epoch":[1,2],"train_loss":[0.9,0.8]},
"diagnostics": {},
"provenance": {"commit":null}
}
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "0123456789abcdef.json"
    path.write_text(FORMAT_1)
    return path


def test_format_1_opens_and_later_settings_take_their_defaults(path):
    run = read_record(path)
    assert run.metrics == {"accuracy": 50.0, "nll": 0.75, "c": 1.0}
    assert (run.settings["seed"], run.settings["balls"]) == (3, 1)
    assert run.settings.keys() == Settings.model_fields.keys()


def test_a_later_releases_settings_and_fields_do_no_harm(path):
    path.write_text(FORMAT_1.replace('"seed":3}', '"seed":3,"novel":7},\n"note": 1'))
    assert read_record(path).settings["novel"] == 7


DAMAGE = {
    "empty": "",
    "truncated": FORMAT_1[:200],
    "not JSON": "\udcff\udcfe\udcfd",
    "a list": "[]",
    "no version": FORMAT_1.replace('"format_version": 1,', ""),
    "text for a version": FORMAT_1.replace('"format_version": 1', '"format_version": "1"'),
    "text for a metric": FORMAT_1.replace("50.0", '"50.0"'),
    "boolean for a metric": FORMAT_1.replace("50.0", "true"),
    "NaN": FORMAT_1.replace("0.75", "NaN"),
    "overflow": FORMAT_1.replace("0.75", "1e999"),
    "missing metric": FORMAT_1.replace('"nll":0.75,', ""),
    "number for a curve": FORMAT_1.replace("[1,2]", "2"),
    "diverged with metrics": FORMAT_1.replace("completed", "diverged"),
    "another run's": FORMAT_1.replace("0123", "3210"),
}


@pytest.mark.parametrize("text", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_record_is_named(path, text):
    path.write_text(text, errors="surrogateescape")
    with pytest.raises(RecordError, match=f"{re.escape(str(path))} is damaged"):
        read_record(path)


def test_a_newer_format_is_not_called_damaged(path):
    path.write_text('{"format_version": 99}')
    with pytest.raises(RecordError, match=r"format version 99.*Upgrade hnnlib"):
        read_record(path)


def test_migrations_run_in_order(path, monkeypatch):
    migrations = {n: lambda old, n=n: old | {"id": old["id"][1:] + str(n)} for n in (1, 2)}
    monkeypatch.setattr(records, "RECORD", Format("run record", 3, "", migrations))
    run = read_record(path.rename(path.with_stem("23456789abcdef12")))
    assert (run.format_version, run.metrics["nll"]) == (3, 0.75)


def test_run_refuses_a_damaged_record_until_told_to_recompute(tmp_path):
    first = hnnlib.run(**small(tmp_path))
    (tmp_path / "results" / f"{first.id}.json").write_text("{")
    with pytest.raises(RecordError, match=first.id):
        hnnlib.run(**small(tmp_path))
    assert hnnlib.run(**small(tmp_path, recompute=True)).metrics == first.metrics


def test_a_record_has_every_setting_and_no_path_and_stays_small(tmp_path):
    run = hnnlib.run(**PLAIN, max_epoch_steps=1, results_dir=tmp_path, save_model=True)
    path = tmp_path / f"{run.id}.json"
    assert list(json.loads(path.read_text())["settings"]) == list(Settings.model_fields)
    assert tmp_path.name not in path.read_text()

    # The size of ImageNet's classes, and of a longer schedule than any of the papers'.
    largest = {
        "curves": {name: values * 250 for name, values in run.curves.items()},
        "data": run.data | {"classes": ["n01440764"] * 1000},
        "details": run.details | {"per_class_accuracy": [100 / 3] * 1000},
    }
    write_record(run.model_copy(update=largest), tmp_path)
    assert path.stat().st_size < 100_000


def test_packed_records_are_sorted_served_whole_and_outranked_by_a_loose_one(tmp_path):
    given = {"epochs": 1, "train_size": 60, "method": "sgd", "device": "cpu"}
    runs = [hnnlib.run(**given, seed=seed, results_dir=tmp_path / "own") for seed in range(3)]
    for some in (runs[1:], runs[:2]):
        records.pack_records(some, tmp_path)
    lines = (tmp_path / "digits.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in lines] == sorted(run.id for run in runs)
    assert hnnlib.run(**given, seed=2, results_dir=tmp_path) == runs[2]
    assert not list(tmp_path.glob("*.json"))
    write_record(runs[2].model_copy(update={"details": {}}), tmp_path)
    assert records.find_record(runs[2].id, [tmp_path]).details == {}
