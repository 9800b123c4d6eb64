"""The records in data/results, and the items that they belong to."""

import pytest
from pytest import approx

import hnnlib
from hnnbook.chapter import Chapter
from hnnbook.commands.notebooks import BOOK
from hnnbook.commands.publish import listed_ids
from hnnbook.experiments import ITEMS
from hnnbook.findings import FINDINGS
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.planning.versions import ALGORITHM_VERSION
from hnnlib.experiments.store.records import packed_records
from hnnlib.experiments.store.results_folder import recorded

pytestmark = pytest.mark.xdist_group("published")

SHORT_RUNS = [
    {"method": "learned", "c": 1e-4},
    {"method": "learned", "geometry": "hnn", "c": 1.0},
    {"method": "sam", "c": 0.01},
]


def published(settings, folder):
    return recorded(make_plan(settings | {"results_dir": published_results(), "data_dir": folder}))


@pytest.mark.slow
@pytest.mark.parametrize("settings", SHORT_RUNS, ids=str)
def test_a_short_run_has_not_drifted_from_its_record(settings, tmp_path):
    """If a change is meant to alter results, raise ALGORITHM_VERSION and record them again."""
    old = published(settings, tmp_path)
    new = hnnlib.run(**settings, results_dir=tmp_path, device="cpu")
    assert new.data == old.data
    # Another CPU rounds differently, and training magnifies that. So only the start is tight.
    for curve, tolerance in [("train_loss", 2e-3), ("val_nll", 1e-2), ("c", 2e-2)]:
        assert new.curves[curve][0] == approx(old.curves[curve][0], rel=tolerance)
    assert new.metrics["accuracy"] == approx(old.metrics["accuracy"], abs=1.5)


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    no_data = tmp_path_factory.mktemp("raw")
    return Chapter(results_dir=published_results(), data_dir=no_data, train=False)


@pytest.mark.parametrize("item", ITEMS)
def test_every_small_run_is_recorded_and_found_without_its_data(book, item):
    assert set(book.runs(item).query('scale != "the paper\'s scale"').status) <= {"completed"}


@pytest.mark.parametrize("page", FINDINGS)
def test_the_records_support_each_pages_answer(book, page):
    assert FINDINGS[page](book).is_supported, "Rewrite it in findings.py."


def test_every_record_is_current_from_committed_code_and_shown_somewhere():
    runs, training = packed_records(published_results()), (BOOK / "train.ipynb").read_text("utf-8")
    listed = listed_ids({run.settings["dataset"]: run.data["fingerprint"] for run in runs})
    assert runs and not list(published_results().glob("*.json"))
    for run in runs:
        assert run.id in listed or run.id in training
        assert run.algorithm_version == ALGORITHM_VERSION
        assert run.provenance["commit"].isalnum()
