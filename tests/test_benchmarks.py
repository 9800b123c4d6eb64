"""The benchmarks at toy sizes. No time is judged here."""

import pytest
import torch

from benchmarks import epoch, learner, mlr, overhead
from benchmarks.meters import peak_tensor_bytes

DIGITS = {"dataset": "digits", "train_size": 60, "batch_size": 16}


def test_the_peak_counts_tensors_that_are_alive_together():
    def work():
        torch.empty(5000, dtype=torch.uint8)
        return torch.empty(4000, dtype=torch.uint8), torch.empty(3000, dtype=torch.uint8)

    assert peak_tensor_bytes(work) == 7000


@pytest.mark.slow
def test_every_side_of_every_pair_is_measured():
    result = mlr.measure(((4, 3, 5),), rounds=1, backend="aot_eager")
    (shape,), (tenfold,) = result["shapes"], result["tenfold"]
    assert set(shape["seconds"]) >= {
        "hnnlib",
        "hypll",
        "geoopt",
        "hnnlib_compiled",
        "hypll_compiled",
    }
    assert 1 < tenfold["peak_bytes"]["many"] / tenfold["peak_bytes"]["few"] <= 10
    assert set(epoch.measure(DIGITS, rounds=1)["seconds"]) == {"bare", "loop"}
    (network,) = learner.measure(DIGITS, {"mlp": 1})["networks"]
    assert set(network["seconds"]) == set(learner.ARMS)
    assert min(network["peak_bytes"].values()) > 3 * 4 * 64 * 128  # weights, gradients, momentum
    (network,) = overhead.measure(DIGITS, ["mlp"], rounds=2)["networks"]
    assert {name: len(times) for name, times in network["seconds"].items()} == dict.fromkeys(
        overhead.STEPS, 2
    )
    assert network["peak_bytes"]["paper"] > network["peak_bytes"]["sgd"]
