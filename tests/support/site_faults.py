"""What can be wrong with a built site: in its links, and in a browser."""

from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urljoin, urlparse
from urllib.request import url2pathname

WIDTHS = (1280, 390)

SETTLE = """async () => {
    await window.MathJax?.startup?.promise;
    document.querySelectorAll("article details").forEach(fold => fold.open = true);
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
}"""

CONTENT_FAULTS = """() => {
    const all = selector => [...document.querySelectorAll(selector)];
    const untypeset = all("article .math").filter(e => !e.querySelector("mjx-container"));
    const images = all("article img").filter(e => !e.naturalWidth || !e.alt);
    const faults = [...untypeset, ...images, ...all("mjx-merror, .hnn-output mjx-container")];
    const wide = document.documentElement.scrollWidth > innerWidth ? ["wider than the screen"] : [];
    return [...wide, ...faults.map(e => `broken: ${e.outerHTML.slice(0, 100)}`)];
}"""

#: It goes by where things lie on the screen, and not by what the site's own script believes.
TABLE_FAULTS = """() => [...document.querySelectorAll("table")].flatMap(table => {
    const box = element => element.getBoundingClientRect();
    let view = table.parentElement;
    while (view && (getComputedStyle(view).overflowX == "visible"
                    || box(table).right <= box(view).right + 2)) view = view.parentElement;
    if (!view) return [];
    const near = sign => Math.abs(box(sign).bottom - box(table).top) < 30;
    const signs = [...document.querySelectorAll(".more-columns")].filter(near);
    const faults = signs.some(sign => sign.innerText && sign.checkVisibility({
        opacityProperty: true, visibilityProperty: true})) ? [] : ["hides columns with no sign"];
    view.scrollLeft = view.scrollWidth;
    const name = table.tBodies[0].rows[0].cells[0];
    if (box(name).left < box(view).left - 2) faults.push("loses its row names");
    if (box(name).width > 0.6 * box(view).width) faults.push("is covered by its row names");
    if (table.caption && box(table.caption).left < box(view).left - 2) {
        faults.push("loses its caption");
    }
    view.scrollLeft = 0;
    return faults.map(fault => `a table ${fault}: ${table.rows[0].innerText.slice(0, 60)}`);
})"""


def browser_faults(context, path):
    """Those of one page, at each width, with every fold open."""
    page, faults = context.new_page(), []
    page.on("requestfailed", lambda request: faults.append(f"no answer from {request.url}"))
    page.on("pageerror", lambda error: faults.append(f"console error: {error}"))
    page.on("console", lambda m: m.type == "error" and faults.append(f"console error: {m.text}"))
    page.goto(path.as_uri())
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate(SETTLE)
        found = [*page.evaluate(CONTENT_FAULTS), *page.evaluate(TABLE_FAULTS)]
        faults += [f"at {width} px, {fault}" for fault in found]
    page.close()
    return [f"{path.name}: {fault}" for fault in faults]


class Anchors(HTMLParser):
    """A page's links, and the names that a link to it may end in."""

    def __init__(self, path):
        super().__init__()
        self.links, self.names = set(), {""}
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.names.add(attributes.get("id"))
        if tag == "a":
            self.links.add(attributes.get("href") or "")


def dead_links(pages):
    anchors, faults = cache(Anchors), []
    for path in pages:
        for link in sorted(anchors(path).links):
            url = urlparse(urljoin(path.as_uri(), link))
            if url.scheme != "file":
                continue
            target = Path(url2pathname(url.path))
            if not target.is_file():
                faults.append(f"{path.name}: dead link {link}")
            elif url.fragment and unquote(url.fragment) not in anchors(target).names:
                faults.append(f"{path.name}: dead anchor {link}")
    return faults
