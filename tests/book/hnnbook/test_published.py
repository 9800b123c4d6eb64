"""Against entries read from the paper's tables."""

import pytest

from hnnbook import published


@pytest.mark.parametrize(
    ("number", "cell", "text"),
    [
        (3, {"data": "CIFAR-10", "network": "ResNet18", "method": "HNNs"}, "93.83 ± 0.09"),
        (
            4,
            {"data": "CIFAR-100-LT", "imbalance": 100, "baseline": "DRW", "method": "Ours+C-HNNs"},
            "44.77",
        ),
        (
            4,
            {"data": "CIFAR-100-LT", "imbalance": 100, "baseline": "DRW", "method": "ENNs"},
            "40.66",
        ),
        (7, {"baseline": "GenKL", "method": "Ours+HNNs"}, "82.04"),
        (7, {"baseline": "EMLC", "method": "ENNs"}, "79.35"),
        (7, {"baseline": "", "method": "DivideMix"}, "74.76"),
        (9, {"shots": 1, "method": "c = 0.0001"}, "50.97"),
        (11, {"imbalance": 50, "method": "Radius 0.05"}, "64.11"),
        (12, {"network": "ResNet18", "method": "T = 10"}, "80.38"),
    ],
)
def test_a_number_stands_under_the_names_that_our_runs_have(number, cell, text):
    assert published.table(number).set_index(list(cell)).text.to_dict()[*cell.values()] == text


def test_gains_and_costs_are_those_of_the_entries():
    assert list(published.gains(12, "T = 2", "T = 10")) == pytest.approx([0.23, 0.19])
    assert list(published.gains(6, "Ours", "CC-SAM", split="All")) == pytest.approx([1.4])
    assert published.cost_ratios(14).max() == pytest.approx(1816 / 1456)
