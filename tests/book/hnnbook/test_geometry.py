import math

import pytest
import torch
from pytest import approx
from torch.testing import assert_close

from hnnbook import disk
from hnnbook.lessons import geometry
from hnnlib.nn.geometry import distance


@pytest.mark.parametrize("c", [0.0, 1.0])
def test_a_geodesic_is_a_shortest_path_in_equal_steps(c):
    start, end, _ = geometry.TRIANGLE
    path = disk.geodesic(start, end, c, points=11)
    assert_close(path[-1], end)
    assert_close(distance(path[:-1], path[1:], c), distance(start, end, c).expand(10) / 10)


def test_the_angles_follow_the_law_of_cosines():
    sides = distance(geometry.TRIANGLE, geometry.TRIANGLE.roll(1, 0), 1.0)
    a, b = sides.roll(1), sides.roll(2)
    angles = ((a.cosh() * b.cosh() - sides.cosh()) / (a.sinh() * b.sinh())).acos()
    assert geometry.angle_sum(geometry.TRIANGLE, 1.0) == approx(math.degrees(angles.sum()))
    assert geometry.angle_sum(geometry.TRIANGLE, 0.0) == approx(180)


def test_regions_are_drawn_the_right_way_up():
    axes = disk.square_panel("x", 1, "")
    disk.draw_regions(axes, lambda x: torch.stack([0 * x[:, 0], x[:, 0]], 1))
    (image,) = axes.images
    assert image.origin == "lower"
    assert image.get_array()[:, -1].all() and not image.get_array()[:, 0].any()


def test_the_key_gives_each_class_the_colour_of_its_region():
    axes = disk.square_panel("x", 1, "")
    disk.draw_regions(axes, lambda x: torch.stack([-x[:, 0], x[:, 0]], 1), names=["west", "_east"])
    (image,), (key,) = axes.images, axes.figure.legends
    assert [text.get_text() for text in key.get_texts()] == ["west", "_east"]
    west, east = image.to_rgba(image.get_array())[0, [0, -1]]
    assert [patch.get_facecolor() for patch in key.get_patches()] == [approx(west), approx(east)]


@pytest.mark.parametrize("clip", [None, 1.0])
def test_only_the_whole_rescaling_keeps_the_logits(clip):
    *_, whole, partial = geometry.rescaled(geometry.example_head(clip), 0.25).text.splitlines()
    assert whole.endswith("none, to rounding")
    assert float(partial.rpartition("|")[2]) > 1
