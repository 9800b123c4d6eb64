"""The records in data/results, and the studies that they belong to."""

import notebooks
import pytest
from pytest import approx

import hnnlib
from hnnbook.studies import FULL_SCALE, STUDIES, study_runs
from hnnbook.studies.__main__ import main
from hnnlib.errors import SettingsError
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.planning.versions import ALGORITHM_VERSION
from hnnlib.experiments.store.records import read_record
from hnnlib.experiments.store.results_folder import recorded

SHORT_RUNS = [
    {"method": "learned", "c": 1e-4},
    {"method": "learned", "geometry": "hnn", "c": 1.0},
    {"method": "sam", "geometry": "euclidean"},
]
# Trained from an unchanged export of e38ad8a, which had no .git to name it. Each costs hours.
WITHOUT_A_COMMIT = {"963e3c6647db5abd", "2ca2b97decf585c9"}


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


@pytest.mark.parametrize("study", STUDIES)
def test_every_run_of_a_study_is_recorded_and_found_without_its_data(study, tmp_path):
    assert [run for run in study_runs(study) if published(run, tmp_path) is None] == []


def test_every_record_belongs_to_a_study_or_a_page(tmp_path):
    runs = [run for study in (*STUDIES, FULL_SCALE) for run in study_runs(study)]
    wanted = {make_plan(run | {"data_dir": tmp_path}).id for run in runs}
    pages = "".join(path.read_text("utf-8") for path in notebooks.BOOK.glob("*.ipynb"))
    ids = (path.stem for path in published_results().glob("*.json"))
    assert [name for name in ids if name not in wanted and name not in pages] == []


def test_every_record_is_small_current_and_from_committed_code():
    paths = list(published_results().glob("*.json"))
    assert paths
    for path in paths:
        run = read_record(path)
        assert path.stat().st_size < 100_000
        assert run.algorithm_version == ALGORITHM_VERSION
        commit = run.provenance["commit"]
        assert commit is None if path.stem in WITHOUT_A_COMMIT else commit.isalnum()


def test_the_command_reads_a_recorded_study(tmp_path, capsys):
    assert main(["ablation", "--data-dir", str(tmp_path)]) == 0
    assert capsys.readouterr().out == "141 of 141 runs are recorded.\n"
    with pytest.raises(SettingsError, match="Did you mean 'sweeps'"):
        main(["sweep"])
