"""Under nbval, the notebooks run as they do in the book's build: from the published records."""

import os

import pytest
from nbval.plugin import IPyNbFile

from hnnbook.parameters import BOOK_RECORDS
from hnnlib.experiments.folders import published_results

collect_ignore = ["_build", "_tools", ".ipynb_checkpoints"]


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("nbval"):
        os.environ.setdefault(BOOK_RECORDS, str(published_results()))


def pytest_collectstart(collector: pytest.Collector) -> None:
    # Warnings depend on the machine: a new one, for instance, builds matplotlib's font cache.
    if isinstance(collector, IPyNbFile):
        collector.skip_compare += ("stderr",)
