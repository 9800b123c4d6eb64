"""Against entries read from the paper's tables."""

import pytest

from hnnbook import published
from hnnbook.chapters import curvature, overhead


def test_a_table_is_marked_as_published_and_keeps_its_layout():
    shown = published.show(3, ["dataset", "backbone"], ["method"], "Accuracy.")
    caption, heading, *rows = shown.text.splitlines()
    assert caption.startswith("Published by Fan et al., and not measured here. Table 3.")
    assert 'class="hnn-published"' in shown.markup
    assert heading == "Data, backbone | ENNs | HNNs | C-HNNs | Ours+HNNs | Ours+C-HNNs"
    assert rows[0].startswith("CIFAR10, ResNet18 | 95.32 ± 0.13 | 93.83 ± 0.09 |")
    assert rows[-1] == "ImageNet, ResNet18 | 69.82 | 65.74 | 68.45 | 68.23 | 70.53"


def test_rows_that_lack_entries_keep_the_others_in_place():
    rows = published.show(5, ["method"], ["dataset", "imbalance_ratio"], "").text.splitlines()
    assert "TSC | — | 79.70 | 82.90 | — | 42.80 | 46.30" in rows
    assert "[69.10] | [72.10 (0.113)]\n5-shot | [74.79]" in curvature.published_table(9).text


def test_every_entry_of_table_5_is_in_its_own_cell():
    shown = published.show(5, ["method"], ["dataset", "imbalance_ratio"], "").text
    _, heading, *rows = (line.split(" | ") for line in shown.splitlines())
    cells = {(row[0], name): cell for row in rows for name, cell in zip(heading, row, strict=True)}
    for entry in published.rows(5).itertuples():
        place = entry.method, f"{entry.dataset}, ratio {entry.imbalance_ratio}"
        assert cells[place] == f"{entry.value:.2f}"


def test_gains_and_costs_are_those_of_the_entries():
    gains = published.gains(12, [(2, 10)], ["backbone"], "inner_iterations")
    assert gains.to_dict() == pytest.approx({"ResNet18": 0.23, "WideResNet28-2": 0.19})
    assert overhead.published_ratios("peak_bytes").max() == pytest.approx(1816 / 1456)
