import pytest

from hnnlib import run

#: With a constant rate, a short run is the start of a longer one.
STEADY = {"backbone": "mlp", "train_size": 200, "lr_decay": "constant", "warmup": 0.0}
EPISODES = {"objective": "protonet", "ways": 2, "epoch_episodes": 8, "test_episodes": 10}


@pytest.mark.parametrize("task", [{}, EPISODES], ids=["classes", "episodes"])
def test_each_loss_is_that_of_a_run_that_stops_there_unwatched(task, tmp_path):
    settings = STEADY | task | {"method": "sam", "device": "cpu", "results_dir": tmp_path}
    stopped = [run(**settings, epochs=epochs) for epochs in (1, 2, 3)]
    watched = run(**settings, epochs=3, diagnostics=["test_loss"], recompute=True)
    expected = [each.metrics["nll"] for each in stopped]
    assert watched.diagnostics["test_loss"]["loss"] == pytest.approx(expected, rel=1e-5)
    assert (watched.metrics, watched.curves) == (stopped[-1].metrics, stopped[-1].curves)
