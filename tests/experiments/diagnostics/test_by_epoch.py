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


def test_the_curve_is_in_the_precision_of_training_and_the_metric_in_float32(tmp_path):
    settings = STEADY | {"precision": "bfloat16", "epochs": 2, "results_dir": tmp_path}
    record = run(**settings, diagnostics=["test_loss"])
    assert (
        1e-5 < abs(record.diagnostics["test_loss"]["loss"][-1] / record.metrics["nll"] - 1) < 0.02
    )
