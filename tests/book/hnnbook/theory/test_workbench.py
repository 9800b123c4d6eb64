"""The pages that train small models in memory."""

import pytest
import torch
from support.small_runs import pictures, write_folder

import hnnlib
from hnnbook.listing import Parameters
from hnnbook.theory import theorem_tables
from hnnbook.theory.estimator_errors import estimator_errors
from hnnbook.theory.generalisation import generalisation_check
from hnnbook.theory.workbench import Workbench
from hnnlib.errors import DataError, DivergedError, SettingsError


def test_it_trains_as_run_does_and_keeps_no_record(tmp_path):
    settings = {"method": "sam", "epochs": 2, "train_size": 300}
    state = torch.get_rng_state()
    trained = Workbench(Parameters(dataset="tree", results_dir=tmp_path)).train(settings)
    assert not list(tmp_path.iterdir()) and torch.get_rng_state().equal(state)
    run = hnnlib.run(**settings, dataset="tree", results_dir=tmp_path)
    loss = trained.evaluate(trained.model, "test").metrics["nll"]
    assert loss == pytest.approx(run.metrics["nll"], rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"objective": "ldam"}, SettingsError, "cross-entropy"),
        ({"train_size": 10**6}, DataError, "train_size"),
        ({"lr": 1e9, "geometry": "euclidean"}, DivergedError, "lower rate"),
    ],
)
def test_a_fault_is_named(settings, error, message):
    with pytest.raises(error, match=message):
        Workbench(Parameters(dataset="tree", settings=settings)).train({"epochs": 1})


@pytest.mark.slow
def test_theorem_8_is_evaluated_on_a_users_folder(tmp_path):
    folder = write_folder(tmp_path / "birds", *pictures())
    bench = Workbench(Parameters(profile="quick", dataset=str(folder), seeds=[4]))
    trained = theorem_tables.trained_bounds(bench)
    assert "on birds" in theorem_tables.bounds_report(trained).text
    board = theorem_tables.scoreboard([generalisation_check(trained.all)])
    assert "8 | Generalisation | holds, but is uninformative" in board.text


@pytest.mark.slow
def test_only_the_dense_inverse_equals_the_finite_difference():
    slopes = estimator_errors(seeds=(0,))
    worst = (slopes.value / slopes.truth - 1).abs().groupby(slopes.estimator).max()
    assert list(worst[worst < 1e-3].index) == ["The dense inverse"]
