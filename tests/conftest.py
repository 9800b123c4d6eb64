import pytest
import torch

from hnnlib.errors import MissingDataError
from hnnlib.experiments.planning import user_defaults


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def no_pretrained_default(monkeypatch):
    """Photos get the ConvNet, whether or not this machine could download the usual network."""

    def missing(name):
        raise MissingDataError("Tests download nothing.")

    monkeypatch.setattr(user_defaults, "FrozenExtractor", missing)
