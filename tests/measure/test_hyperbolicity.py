import math
import tracemalloc

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from hnnlib.errors import DataError, SettingsError
from hnnlib.measure.hyperbolicity import delta_hyperbolicity


def by_definition(distances, base):
    g = (distances[base, :, None] + distances[base] - distances) / 2
    return 2 * (np.minimum(g[:, :, None], g[None]).max(axis=1) - g).max() / distances.max()


@pytest.mark.parametrize("dimension", [2, 50])
def test_every_draw_is_the_definition_about_some_base_point(dimension):
    points = np.random.default_rng(0).standard_normal((40, dimension)) + 1e6
    distances = cdist(points, points)
    expected = np.array([by_definition(distances, base) for base in range(40)])
    result = delta_hyperbolicity(points)
    assert all(abs(expected - value).min() < 1e-9 for value in result.draws)
    assert result.std > 0
    assert result.draws == pytest.approx(delta_hyperbolicity(distances=7 * distances).draws)


@pytest.mark.parametrize("sample_size", [50, 1500])
def test_a_tree_metric_gives_zero(sample_size):
    rng = np.random.default_rng(0)
    edges = np.zeros((100, 100))
    for node in range(1, 100):
        edges[node, rng.integers(node)] = rng.uniform(0.1, 2)
    tree = shortest_path(edges, directed=False)
    assert delta_hyperbolicity(distances=tree, sample_size=sample_size).mean < 1e-12


def test_closed_forms():
    square = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert delta_hyperbolicity(square).mean == pytest.approx(2 - math.sqrt(2))
    assert delta_hyperbolicity(torch.ones(9, 3)).mean == 0


def test_the_seed_fixes_the_draws_and_memory_follows_the_sample():
    points = torch.randn(100_000, 2, generator=torch.Generator().manual_seed(0))
    tracemalloc.start()
    first, again, other = (
        delta_hyperbolicity(points, sample_size=300, draws=1, seed=seed) for seed in (0, 0, 1)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert first == again != other
    assert peak < 10 * 300**2 * 8


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, SettingsError, "either"),
        ({"features": torch.ones(3, 2)}, DataError, "four points"),
        ({"features": torch.full((5, 2), math.nan)}, DataError, "finite"),
        ({"distances": torch.ones(5, 4)}, DataError, "square"),
        ({"distances": torch.ones(5, 5).triu(1)}, DataError, "symmetric"),
        ({"distances": torch.ones(5, 5)}, DataError, "zero diagonal"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        delta_hyperbolicity(**arguments)
