"""The built site, in a browser as wide as a phone."""

import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from playwright.sync_api import expect, sync_playwright

BOOK = Path(__file__).parents[2] / "book"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

FAULTS = """async () => {
    if (window.MathJax?.startup) await MathJax.startup.promise;
    const all = selector => [...document.querySelectorAll(selector)];
    const untypeset = all("article .math").filter(e => !e.querySelector("mjx-container"));
    const images = all("article img").filter(e => !e.naturalWidth || !e.alt);
    const faults = [...untypeset, ...images, ...all("mjx-merror, .hnn-output mjx-container")];
    const wide = document.documentElement.scrollWidth > innerWidth ? ["wider than the screen"] : [];
    return [...wide, ...faults.map(e => e.outerHTML.slice(0, 100))];
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build = [Path(sys.executable).with_name("jupyter-book"), "build", BOOK, "-W", "--keep-going"]
    done = subprocess.run([*build, "--path-output", folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "_build" / "html"


@pytest.mark.slow
def test_every_page_is_whole_and_needs_no_network(site):
    if CHROMIUM is None:
        pytest.skip("The site builds, but there is no Chromium on PATH to open it.")
    pages = [path for path in site.rglob("*.html") if "_static" not in path.parts]
    assert site / "train.html" in pages
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = browser.new_page(viewport={"width": 375, "height": 700}, offline=True)
        page.on("requestfailed", lambda request: faults.append((page.url, request.url)))
        for path in pages:
            page.goto(path.as_uri())
            links = map(urlparse, page.evaluate("[...document.links].map(link => link.href)"))
            files = [Path(unquote(link.path)) for link in links if link.scheme == "file"]
            missing = [file for file in files if not file.exists()]
            faults += [(path.name, fault) for fault in [*page.evaluate(FAULTS), *missing]]
        page.goto((site / "index.html").as_uri())
        page.locator(".primary-toggle:visible").click()
        expect(page.locator(".bd-docs-nav a[href='train.html']")).to_be_in_viewport()
        page.set_viewport_size({"width": 1280, "height": 900})
        page.goto((site / "train.html").as_uri())
        first, second = (page.locator(".hnn-output img").nth(n).bounding_box() for n in (0, 1))
        assert first["y"] == second["y"], "two panels sit side by side on a wide screen"
    assert faults == []
