"""Memory that must not grow: with the size of an image folder, or with the number of calls."""

import gc
import tracemalloc

import pytest
import torch
import torch.nn.functional as F
from support.small_runs import pictures, write_folder
from torch import nn

import hnnlib
from hnnbook.meters import peak_tensor_bytes
from hnnlib.datasets.batches import in_order, seeded_generator
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.views import load_data
from hnnlib.objectives import task

CPU = torch.device("cpu")
SIDE = 128


def peak_bytes(call):
    """Tensors, and what Python and NumPy allocate."""
    python = []

    def traced():
        tracemalloc.start()
        try:
            call()
            python.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()

    return peak_tensor_bytes(traced) + python[0]


@pytest.mark.slow
def test_a_tenfold_image_folder_takes_no_more_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(task, "_STATISTICS_VALUES", 1)  # so that the small folder fills it too

    def peak(count, trial):
        folder = write_folder(tmp_path / f"{count}-{trial}", *pictures(count))

        def read_for_a_run():
            plan = make_plan({"dataset": folder, "image_size": SIDE, "batch_size": 16})
            data, _ = load_data(plan, CPU)
            loader = make_objective(plan.settings, data, CPU).task.loader()
            seen = sum(len(batch.x) for batch in loader.epoch(seeded_generator()))
            assert seen >= sum(len(x) for x, _ in in_order(data.train, CPU)) > count / 2

        return peak_bytes(read_for_a_run)

    def least(count):
        # Imports and Python's own tables add megabytes to some trials. Images would add to all.
        return min(peak(count, trial) for trial in range(3))

    small, large = 90, 900
    pixels_of_the_further_images = (large - small) * 3 * SIDE**2
    assert least(large) - least(small) < pixels_of_the_further_images / 10


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["head", "network"])
def test_steps_and_spectra_keep_no_tensor_alive(scope):
    torch.manual_seed(0)
    x, y = torch.randn(16, 4), torch.arange(16) % 2
    model = nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2), hnnlib.HyperbolicHead(2, 2))
    optimizer = hnnlib.SAM(torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), model)
    options = {"every": 1, "scope": scope}
    learner = hnnlib.CurvatureLearner(model, F.cross_entropy, [(x, y)], optimizer, **options)

    def loss():
        return F.cross_entropy(model(x), y)

    def tensors_after_a_round():
        optimizer.step(lambda: loss().backward())
        learner.step(x, y)
        hnnlib.top_eigenvalues(loss, model.parameters(), 1, model=model)
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    first = tensors_after_a_round()
    assert [tensors_after_a_round(), tensors_after_a_round()] == [first, first]
