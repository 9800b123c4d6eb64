"""The chapters that train in memory, on a user's data."""

import pytest
import torch
from support.small_runs import pictures, write_folder

import hnnlib
from hnnbook.chapters import Chapter, estimators, theorems
from hnnbook.evidence.unrecorded import Workbench
from hnnbook.theory.generalisation import generalisation_check
from hnnbook.theory.ground_truth import NoSmoothMinimum, SmallHNN
from hnnlib.datasets.data import Split
from hnnlib.errors import DataError, DivergedError, SettingsError


@pytest.fixture
def chapter(tmp_path):
    folder = write_folder(tmp_path / "birds", *pictures())
    return Chapter(
        profile="quick", dataset=str(folder), seeds=[4], results_dir=tmp_path / "results"
    )


def test_it_trains_as_run_does_and_keeps_no_record(tmp_path):
    settings = {"dataset": "tree", "method": "sam", "epochs": 2, "train_size": 300}
    state = torch.get_rng_state()
    _, history = Workbench(Chapter(results_dir=tmp_path), "tree").train(settings)
    assert not list(tmp_path.iterdir()) and torch.get_rng_state().equal(state)
    run = hnnlib.run(**settings, results_dir=tmp_path)
    losses = [row["train_loss"] for row in history.epochs]
    assert losses == pytest.approx(run.curves["train_loss"], rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"seed": 1}, SettingsError, "seeds"),
        ({"objective": "ldam"}, SettingsError, "cross-entropy"),
        ({"train_size": 10**6}, DataError, "train_size"),
        ({"lr": 1e9, "geometry": "euclidean"}, DivergedError, "lower rate"),
    ],
)
def test_a_fault_is_named(settings, error, message):
    with pytest.raises(error, match=message):
        Workbench(Chapter(settings=settings), "tree").train({"epochs": 1})


@pytest.mark.slow
def test_theorem_8_is_evaluated_on_a_users_folder(chapter):
    trained = theorems.trained_bounds(chapter)
    assert "on birds" in theorems.bounds_report(trained).text
    board = theorems.scoreboard([generalisation_check(trained.all)])
    assert "8 | Generalisation | holds, but is uninformative" in board.text


def test_the_estimators_are_compared_on_a_users_folder(chapter, monkeypatch):
    fit = SmallHNN.fit

    def fit_at_low_c(model, c, seed):
        if c == 1:
            raise NoSmoothMinimum("A kink.")
        return fit(model, c, seed)

    monkeypatch.setattr(SmallHNN, "fit", fit_at_low_c)
    problems = estimators.small_problems(chapter)
    described = estimators.describe(problems).text
    assert "2 minima on birds" in described and "plain, c = 1, seed 4. A kink." in described
    reading = estimators.comparison(estimators.estimates(problems)).text
    assert "at every minimum: exact; implicit, to convergence." in reading


def test_samples_that_are_all_alike_are_refused():
    with pytest.raises(DataError, match="samples that differ"):
        estimators.small_sample(Split(torch.ones(8, 3), torch.arange(8) % 2), seed=0)
