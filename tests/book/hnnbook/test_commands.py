"""`python -m hnnbook`, short of building a site."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from hnnbook import archive, rates
from hnnbook.__main__ import main
from hnnbook.chapter import Chapter
from hnnbook.commands import reproduce
from hnnbook.experiments import ITEMS, Experiment, Item, Task
from hnnbook.experiments.methods import pick
from hnnlib.errors import SettingsError
from hnnlib.experiments import folders, runner
from hnnlib.experiments.store.records import packed_records, read_record

ROOT = Path(__file__).parents[3]
QUICK = ["--profile", "quick", "--no-site", "--settings", '{"epochs": 1}']
TOY = Task("Toy", {"dataset": "digits", "epochs": 1, "train_size": 100}, seeds=2)


def records(out):
    return [read_record(path) for path in (out / "records").glob("?" * 16 + ".json")]


def command(out, *words):
    return main([*words, "--out", str(out)])


@pytest.fixture
def trained(monkeypatch):
    """The settings of each run that is really trained."""
    calls, train = [], runner._train
    monkeypatch.setattr(runner, "_train", lambda *a: calls.append(a[0].settings) or train(*a))
    return calls


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """An item named toy, in a book of its own that has no records."""
    tasks = {"tasks": [Task("Toy at scale", TOY.chosen | {"epochs": 2}, seeds=1)]}
    experiment = Experiment(pick("C-HNNs", "Ours+C-HNNs"), [TOY], pick("SAM+C-HNNs"), paper=tasks)
    monkeypatch.setitem(ITEMS, "toy", Item("causes", experiment))
    monkeypatch.setattr(folders, "data_root", lambda: tmp_path / "data")
    monkeypatch.setattr(rates, "TABLE", Path(shutil.copy(rates.TABLE, tmp_path)))
    yield
    rates.read_rates.cache_clear()


@pytest.mark.slow
def test_a_run_that_two_items_share_is_trained_once(tmp_path, trained, capsys):
    for _ in range(2):
        assert command(tmp_path, "reproduce", "figure8 figure9", *QUICK, "--seeds", "0") == 0
        assert len(trained) == len(records(tmp_path)) == 4 + 6 - 3
    assert "figure9: 6 recorded" in capsys.readouterr().out


def test_a_run_at_the_papers_scale_is_measured_for_later_items(tmp_path, toy, trained, monkeypatch):
    watched = replace(ITEMS["toy"].experiment, diagnostics=("test_loss",))
    monkeypatch.setitem(ITEMS, "later", Item("causes", watched))
    for item in ("toy", "later"):
        assert command(tmp_path / "out", "reproduce", item, "--profile", "paper", "--no-site") == 0
        assert len(trained) == 3


def test_a_task_has_one_precision_and_the_set_with_more_runs_leads(
    tmp_path, toy, trained, monkeypatch
):
    def train(out, precision, *words):
        with monkeypatch.context() as patch:
            patch.setattr(archive.Archive, "precision", precision)
            command(tmp_path / out, "reproduce", "toy", "--profile", "paper", "--no-site", *words)

    def shown(**parameters):
        runs = Chapter(train=False, **parameters).runs("toy").query("status == 'completed'")
        return list(runs.precision)

    train("cpu", "float32")
    command(tmp_path / "cpu", "publish")
    train("gpu", "tf32")
    assert len(trained) == 3, "the published runs serve a GPU too, while they are all it needs"
    train("gpu", "tf32", "--seeds", "0,1")
    assert [settings.precision for settings in trained[3:]] == ["tf32"] * 6
    assert len(list((tmp_path / "gpu/records/models").glob("*.safetensors"))) == 6
    assert shown(profile="paper", results_dir=tmp_path / "gpu/records") == ["tf32"] * 3
    two_seeds = replace(ITEMS["toy"].experiment.paper["tasks"][0], seeds=2)
    monkeypatch.setitem(ITEMS["toy"].experiment.paper, "tasks", [two_seeds])
    assert shown() == ["float32"] * 3
    command(tmp_path / "gpu", "publish")
    assert shown() == ["tf32"] * 6


def test_a_dry_run_lists_and_times_the_runs_and_writes_nothing(tmp_path, toy, trained, capsys):
    assert command(tmp_path / "out", "reproduce", "toy", "--dry-run") == 0
    printed = capsys.readouterr().out
    assert "toy: 6 not yet run, about " in printed
    assert "Toy | Ours+C-HNNs | 2 not yet run, about " in printed
    assert not trained and not (tmp_path / "out").exists()


def test_minutes_go_to_the_papers_rows_and_to_first_seeds(tmp_path, toy, trained, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 60.0 * len(trained))
    monkeypatch.setattr(reproduce, "time", clock)
    monkeypatch.setattr(archive, "estimate_seconds", lambda plan: 60.0)
    assert command(tmp_path / "out", "reproduce", "toy", "--minutes", "5.5", "--no-site") == 0
    order = [(settings.method, settings.seed) for settings in trained]
    assert order == [("sgd", 0), ("paper", 0), ("sgd", 1), ("paper", 1), ("sam", 0)]
    runs = Chapter(results_dir=tmp_path / "out" / "records", train=False).runs("toy")
    assert list(runs.status) == ["completed"] * 5 + ["not yet run"]


def test_missing_data_blocks_only_its_own_item(tmp_path, toy, capsys):
    words = ["table6", "toy", "--profile", "paper", "--no-site", "--data-dir", str(tmp_path)]
    assert command(tmp_path / "out", "reproduce", *words) == 0
    printed = capsys.readouterr().out
    assert "table6: 3 blocked" in printed and "imagenet_lt" in printed
    assert "toy: 3 recorded" in printed


def test_a_run_that_crashes_fails_the_command_and_is_tried_again(tmp_path, toy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(runner, "_train", lambda *_: 1 / 0)
        assert command(tmp_path / "out", "reproduce", "toy", "--no-site") == 1
    command(tmp_path / "out", "reproduce", "table12", "--no-site", "--no-train")
    runs = Chapter(results_dir=tmp_path / "out" / "records", train=False).runs("toy")
    assert set(runs.status) == {"failed"} and "ZeroDivisionError" in runs.problem[0]
    assert command(tmp_path / "out", "reproduce", "toy", "--no-site") == 0


@pytest.mark.slow
def test_only_publishing_changes_the_book_which_then_shows_the_largest_scale(tmp_path, toy):
    def shown():
        return set(Chapter(train=False).runs("toy").query("status == 'completed'").scale)

    out = tmp_path / "out"
    command(out, "reproduce", "toy", "--no-site")
    command(out, "reproduce", "toy", *QUICK)
    assert shown() == set()
    command(out, "publish")
    assert shown() == {"a small network"} and len(packed_records(folders.published_results())) == 6
    command(out, "reproduce", "toy", "--no-site", "--profile", "paper")
    command(out, "publish")
    assert shown() == {"the paper's scale"}


@pytest.mark.slow
def test_tuning_takes_the_best_validation_score_and_halves_a_rate_that_diverges(tmp_path, toy):
    out, key = tmp_path / "out", ("Toy", "clipped sam c=1")
    command(out, "tune", "toy")
    trials = [run for run in records(out) if run.settings["method"] == "sam"]
    scores = {run.settings["lr"]: run.metrics["val_balanced_accuracy"] for run in trials}
    assert {run.settings["seed"] for run in trials} == {100} and len(trials) >= 4
    assert scores[rates.read_rates()[key].lr] == max(scores.values())
    rates.write_rates(rates.read_rates() | {key: rates.Rate(1e30, "")})
    command(out, "reproduce", "toy", "--no-site")
    command(out, "tune", "toy")
    assert rates.read_rates()[key].lr == 5e29


def test_published_records_are_reused_unless_it_is_fresh(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(archive.Archive, "_lacks_data", lambda *_: None)
    monkeypatch.setattr(archive, "estimate_seconds", lambda plan: 60.0)
    for option, wanted in (([], "12 recorded"), (["--fresh"], "12 not yet run, about 12 min")):
        command(tmp_path, "reproduce", "table12", "--dry-run", *option)
        assert f"table12: {wanted}\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["table33"], "Did you mean 'table3'"),
        (["table3", "--only", "birds"], "matches no task"),
        (["table3", "--dataset", "no/such/folder"], "no/such/folder"),
        (["table3", "--settings", '{"epoch": 1}'], "Did you mean 'epochs'"),
        (["table3", "--minutes", "0"], "minutes"),
    ],
)
def test_a_fault_is_named_before_anything_is_written(tmp_path, words, message, capsys):
    assert command(tmp_path / "out", "reproduce", *words) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("item", "given"),
    [
        ("table8", {"dataset": "cifar_fs"}),
        ("table7", {"profile": "paper", "settings": {"pretrained": False}}),
    ],
)
def test_input_that_suits_only_its_own_item_is_taken(tmp_path, item, given):
    found = archive.Archive(Chapter(**given, results_dir=tmp_path))
    found.require_a_run([ITEMS["table3"].experiment, ITEMS[item].experiment])
    with pytest.raises(SettingsError, match="cannot learn it"):
        archive.Archive(Chapter(dataset="cifar_fs")).require_a_run([ITEMS["table3"].experiment])


def test_a_timing_is_not_served_for_other_settings():
    other = Chapter(settings={"learner_options": {"steps": 8}}, train=False)
    assert set(other.runs("table13").status) == {"not yet run"}


def test_a_folder_of_other_files_is_left_alone(tmp_path, capsys):
    (tmp_path / "records").mkdir()
    (tmp_path / "table3.csv").write_text("mine")
    for out in (tmp_path, ROOT / "book" / "out"):
        assert command(out, "reproduce", "table3") == 1
        assert "Choose " in capsys.readouterr().err
    assert (tmp_path / "table3.csv").read_text() == "mine"


@pytest.mark.slow
def test_it_is_killed_and_resumed_where_nothing_can_draw_or_build(tmp_path):
    packages = ("jupyter_book", "papermill", "seaborn", "matplotlib", "IPython", "nbformat")
    absent = f"import runpy, sys; sys.modules.update(dict.fromkeys({packages})); "
    start = [sys.executable, "-c", absent + "runpy.run_module('hnnbook', run_name='__main__')"]
    words = [*start, "reproduce", "table12", "--profile", "quick", "--out", tmp_path]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process:
        while not records(tmp_path) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    first = records(tmp_path)
    done = subprocess.run(words, capture_output=True, text=True)
    assert 0 < len(first) < 8 and all(run in records(tmp_path) for run in first)
    assert done.returncode == 0 and "table12: 8 recorded" in done.stdout
    assert 'pip install ".[book]"' in done.stdout and "100%" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("option", [["--workers", "2"], ["--slurm", '{"cluster": "debug"}']])
def test_workers_and_a_queue_train_the_same_runs(tmp_path, toy, option):
    assert command(tmp_path / "out", "reproduce", "toy", "--no-site", *option) == 0
    assert len(records(tmp_path / "out")) == 6


@pytest.mark.skipif(shutil.which("make") is None, reason="there is no make")
def test_make_hands_on_what_was_typed(tmp_path):
    script = tmp_path / "python"
    script.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))")
    script.chmod(0o755)
    dataset = '~/it\'s $HOME `a` "b" $(c)'
    values = [f"DATASET={dataset}", "ITEMS=table3 figure2", "DRY_RUN=1", "FRESH=0"]
    make = ["make", "-s", "reproduce", f"BIN={tmp_path}", "READY=", *values]
    printed = subprocess.check_output(make, cwd=ROOT, env={"PATH": os.environ["PATH"]})
    expected = ["-m", "hnnbook", "reproduce", "table3 figure2", f"--dataset={dataset}", "--dry-run"]
    assert json.loads(printed) == expected
