"""The built site, opened from disk with no network, on a wide screen and on a phone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from support.site_faults import WIDTHS, browser_faults, dead_links

from hnnbook.commands.site import PAGES

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("site")]

BOOK = Path(__file__).parents[2] / "book"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
#: These pages are written from one template, so a few of them stand for all.
GENERATED, SAMPLE = ("_modules",), 4
WIDE_TABLE = f"<table><caption>Wide</caption><tr>{'<td>column</td>' * 40}</tr></table>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Set HNNLIB_SITE to a site that is built already, to test that one."""
    if built := os.environ.get("HNNLIB_SITE"):
        return Path(built).resolve()
    folder = tmp_path_factory.mktemp("site")
    build = [Path(sys.executable).with_name("jupyter-book"), "build", BOOK, "-W", "--keep-going"]
    done = subprocess.run([*build, "--path-output", folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "_build" / "html"


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("There is no Chromium on PATH to open the site.")
    expect.set_options(timeout=30_000)  # other tests may be using every core
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield launched.new_context(viewport={"width": WIDTHS[0], "height": 800}, offline=True)


@pytest.fixture
def page(browser):
    with browser.new_page() as opened:
        yield opened


def pages_of(site):
    return sorted(path for path in site.rglob("*.html") if "_static" not in path.parts)


def written_pages(site):
    return [path for path in pages_of(site) if path.relative_to(site).parts[0] not in GENERATED]


def search(page, site, words):
    page.goto(f"{(site / 'search.html').as_uri()}?q={words}")
    expect(page.locator(".search-summary")).to_contain_text("Search finished")
    return page.locator("ul.search > li > a")


def test_every_link_leads_to_its_page_and_its_anchor(site):
    assert site / "train.html" in pages_of(site)
    assert dead_links(pages_of(site)) == []


def test_every_page_is_whole_at_both_widths(site, browser):
    pages = written_pages(site)
    for folder in GENERATED:
        largest_first = sorted((site / folder).rglob("*.html"), key=lambda p: -p.stat().st_size)
        pages += largest_first[:: len(largest_first) // SAMPLE + 1]
    assert [fault for path in pages for fault in browser_faults(browser, path)] == []


def test_every_page_offers_its_source_and_the_api_its_code(site, page):
    for path in set(written_pages(site)) - {site / "search.html"}:
        assert "This page's source:" in path.read_text("utf-8"), path
    page.goto((site / "manual" / "api.html").as_uri())
    page.locator("dt[id='hnnlib.SAM']").get_by_text("[source]").click()
    expect(page.locator(":target")).to_contain_text("class SAM(")
    page.goto((site / "long_tail.html").as_uri())
    page.locator(".source-links").get_by_text("hnnbook.comparison").first.click()
    expect(page.locator("article")).to_contain_text("def compare(")


def test_the_layout_suits_each_width(site, page):
    page.goto((site / "train.html").as_uri())
    first, second = (page.locator(".hnn-output img").nth(n).bounding_box() for n in (0, 1))
    assert first["y"] == second["y"], "two panels sit side by side on a wide screen"
    page.set_viewport_size({"width": WIDTHS[1], "height": 800})
    page.goto((site / "index.html").as_uri())
    page.locator(".primary-toggle:visible").click()
    expect(page.locator(".bd-docs-nav a[href='sam.html']")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("words", "wanted", "passage"),
    [
        ("GPU", "gpu.html", "h1"),
        ("weight_decay", "settings.html", "#setting-weight_decay"),
        ("scancel", "gpu.html", "p"),  # far down its page
    ],
)
def test_the_first_search_hit_opens_at_the_highlighted_item(site, page, words, wanted, passage):
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    search(page, site, words).first.click()
    expect(page.locator(f"article {passage} .highlighted").first).to_be_in_viewport()
    assert f"/{wanted}?" in page.url and errors == []


def test_a_topics_usual_word_finds_its_page_first(site, page):
    wanted = {
        **dict.fromkeys(["csv", "Excel", "npz"], "your-data"),
        **dict.fromkeys(["image", "MNIST"], "images"),
        **dict.fromkeys(["checkpoint", "ONNX", "predict"], "saved-models"),
        **dict.fromkeys(["epochs", "label_column", "learning rate"], "settings"),
        **{"install": "install", "reproduce": "reproducing", "Slurm": "gpu", "LDAM": "baselines"},
    }
    first = {word: search(page, site, word).first.get_attribute("href") for word in wanted}
    assert {word: Path(urlsplit(link).path).stem for word, link in first.items()} == wanted


@pytest.mark.parametrize("name", [*PAGES[1:], "theory", "differences"])
def test_a_chapter_is_short_and_shows_a_result_early(site, page, name):
    page.goto((site / f"{name}.html").as_uri())
    page.evaluate("window.MathJax?.startup?.promise")
    first = page.locator(".cell_output :is(table, img):visible").first
    assert first.bounding_box()["y"] <= 1.5 * 800
    assert page.evaluate("document.documentElement.scrollHeight") <= 8 * 800
    captions = page.locator("p.table-caption, figcaption").all_text_contents()
    assert max(len(caption.split()) for caption in captions) <= 40


@pytest.mark.parametrize("width", WIDTHS)
def test_the_front_page_answers_on_its_first_screen_and_ends_within_five(site, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((site / "index.html").as_uri())
    page.evaluate("window.MathJax?.startup?.promise")
    expect(page.locator(".hnn-output").first).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollHeight") <= 5 * 800


def test_an_example_is_copied_without_prompts_or_output(site, page):
    page.goto((site / "manual" / "api.html").as_uri())
    page.evaluate("addEventListener('copy', () => window.copied = document.activeElement.value)")
    example = page.locator("div.highlight", has_text=">>> product(")
    example.hover()
    example.locator(".copybtn").click()
    assert page.evaluate("window.copied").strip() == "product(c=[0.1, 1], seed=range(2))"


def test_the_sites_own_script_and_style_mend_a_wide_table(browser, tmp_path):
    static, path = (BOOK / "_static").as_uri(), tmp_path / "page.html"
    path.write_text(
        f"<!doctype html><meta charset='utf-8'><script src='{static}/tables.js'></script>"
        f"<link rel='stylesheet' href='{static}/book.css'>"
        f"<article class='bd-article'><details>{WIDE_TABLE}</details></article>"
    )
    assert browser_faults(browser, path) == []
