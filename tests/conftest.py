import gc

import pytest
import torch

from hnnlib.experiments.planning import user_defaults


def pytest_collection_finish():
    gc.freeze()  # or every full collection would visit all that the test modules have imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def no_pretrained_default(monkeypatch):
    """Photos get the ConvNet, so that no test downloads the usual network."""
    monkeypatch.setattr(user_defaults, "PHOTO_BACKBONE", "convnet")
