"""The interactive figure, by keyboard, in a browser with no network."""

import json
import math
import shutil

import pytest
import torch
from playwright.sync_api import expect, sync_playwright
from sphinx.cmd.build import build_main
from torch.testing import assert_close

from hnnbook.lessons import geometry
from hnnbook.lessons.explorer import explorer
from hnnbook.report import paragraph
from hnnlib import HyperbolicHead

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
TRACES = "plots => JSON.stringify(plots.map(plot => plot.data))"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="No Chromium is on PATH.")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two pages, through the book's own extension."""
    folder = tmp_path_factory.mktemp("figures")
    for name, shown in {"index": explorer(), "other": paragraph("No figure.")}.items():
        (folder / f"{name}.txt").write_text(shown._repr_html_(), "utf-8")
        (folder / f"{name}.rst").write_text(f":orphan:\n\n.. raw:: html\n   :file: {name}.txt\n")
    options = ["-q", "-C", "-D", "extensions=explorer_files", "-D", "html_theme=basic"]
    assert build_main([*options, str(folder), str(folder / "html")]) == 0
    return folder / "html"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(viewport={"width": 390, "height": 900}, offline=True), []
    page.on("pageerror", faults.append)
    page.on("requestfailed", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    yield page
    page.close()
    assert faults == []


def logits(points, c, r, shifts, normals):
    head = HyperbolicHead(2, len(shifts), shift_scale=1.0).double()
    head.shift.data, head.normal.data = shifts, normals
    head.c.fill_(c)
    head.clip.fill_(r)
    return head(points).detach()


def assert_shows(page, c, r):
    (shading, *key), curves = json.loads(page.locator(".hnn-plots > div").evaluate_all(TRACES))
    ticks = torch.tensor(shading["x"], dtype=torch.float64)
    grid = torch.cartesian_prod(ticks, ticks).flip(1)
    predicted = logits(grid, c, r, geometry.SHIFTS, geometry.NORMALS).argmax(1)
    assert shading["z"] == predicted.view(len(ticks), -1).tolist()
    assert [entry["name"] for entry in key] == ["Class 1", "Class 2", "Class 3"]

    slopes, normal = [], ticks.new_tensor([[1.0, 0.0]])
    for curve, curvature in zip(curves, (c, 0), strict=True):
        along, shown = ticks.new_tensor(curve["x"]), ticks.new_tensor(curve["y"])
        turning = torch.stack([along, (r**2 - along**2).clamp(min=0).sqrt()], 1)
        assert_close(shown, logits(turning, curvature, r, 0 * normal, normal)[:, 0])
        slopes.append(shown[along > 0][0] / along[along > 0][0])
    status = f"the reach is {math.sqrt(c) * r:.2f}, and a logit is {slopes[0] / slopes[1]:.2f} "
    expect(page.get_by_role("status")).to_contain_text(status)


def test_the_keyboard_moves_the_figure_and_its_numbers_are_hnnlibs(site, page):
    page.goto((site / "index.html").as_uri())
    assert_shows(page, c=1, r=1)
    page.get_by_role("slider", name="Curvature c").focus()
    for keys, c, r in [
        (["Home"], 0, 1),
        (["ArrowRight", "ArrowRight", "Tab", "Home"], 0.1, 0.2),
        (["End", "Shift+Tab", "End"], 2, 2.5),
    ]:
        for key in keys:
            page.keyboard.press(key)
        assert_shows(page, c, r)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_only_the_figures_page_loads_plotly(site):
    loads = {name: "plotly" in (site / f"{name}.html").read_text() for name in ("index", "other")}
    assert loads == {"index": True, "other": False}
