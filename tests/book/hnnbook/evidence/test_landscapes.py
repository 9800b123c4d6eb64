import pandas as pd
import pytest

from hnnbook.evidence.landscapes import histogram


def test_a_histogram_gives_each_arm_its_own_shares():
    """An arm that lost a seed has fewer eigenvalues, and must not look the flatter for it."""
    values = {"Euclidean": [1, 1, 1, 100, -5], "Learned c": [100] * 12}
    points = pd.DataFrame([(a, y) for a, ys in values.items() for y in ys], columns=["arm", "y"])
    outlines = (each.get_paths()[0].vertices for each in histogram(points).collections)
    tops = sorted((corners[:, 1].max(), corners[corners[:, 1].argmax(), 0]) for corners in outlines)
    assert [share for share, _ in tops] == pytest.approx([75, 100])
    assert tops[0][1] < 2 and tops[1][1] > 50
