import base64
import io
import math
import re

import pytest
import torch
from PIL import Image
from pytest import approx
from torch.testing import assert_close

from hnnbook import disk
from hnnbook.chapters import Chapter, animation, geometry
from hnnbook.evidence.unrecorded import Workbench
from hnnlib.errors import SettingsError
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


def test_a_frame_classifies_its_points_as_the_model_does():
    bench = Workbench(Chapter(dataset="tree", profile="quick"), "tree")
    objective, _ = bench.train({"geometry": "hnn", "method": "sgd", "c": 0.05})
    frame, inputs = animation.frame(objective), objective.task.data.validation.inputs
    assert_close(frame.logits(frame.points), objective.model(inputs))


def test_the_animation_has_a_frame_for_each_epoch():
    film = animation.film(Chapter(dataset="tree", profile="quick"))
    assert film.frames[0].c == approx(1e-4) and film.frames[-1].c != film.frames[0].c
    markup = animation.animation(film).markup
    (encoded,) = re.findall(r'png;base64,([^"]+)', markup)
    ((width, height),) = re.findall(r"aspect-ratio: (\d+) / (\d+)", markup)
    assert Image.open(io.BytesIO(base64.b64decode(encoded))).size == (int(width), 3 * int(height))
    assert "steps(3," in markup


@pytest.mark.parametrize("settings", [{"dim": 3}, {"geometry": "euclidean"}, {"c": 0}])
def test_a_head_that_cannot_be_filmed_is_refused(settings):
    with pytest.raises(SettingsError, match="dim=2"):
        animation.film(Chapter(dataset="tree", profile="quick", settings=settings))
