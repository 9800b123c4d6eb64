"""The interactive figure's markup. In the book, `_tools/explorer.js` brings it to life."""

import json
from html import escape

from matplotlib.colors import to_hex

from hnnbook.disk import colours, pale
from hnnbook.lessons.geometry import NORMALS, SHIFTS
from hnnbook.report.markup import Html

#: A label, and the least, greatest and step. Together they stay short of hnnlib's margin.
_SLIDERS = {"c": ("Curvature c", 0, 2, 0.05), "r": ("Clipping radius r", 0.2, 2.5, 0.05)}
_CAPTION = (
    "The classifier of lesson 1, with clipping. The first panel shades each feature by its "
    "class, and the dashed circle is the clipping radius. The second follows a feature of length r "
    "as it turns across a hyperplane through the origin, whose normal has length 1."
)


def explorer() -> Html:
    strong = colours(len(SHIFTS))
    model = {
        "shifts": SHIFTS.tolist(),
        "normals": NORMALS.tolist(),
        "strong": list(map(to_hex, strong)),
        "pale": [to_hex(pale(colour)) for colour in strong],
    }
    sliders = "".join(
        f'<label><span>{label}</span> <input type="range" name="{name}" min="{low}" max="{high}" '
        f'step="{step}" value="1"></label>\n'
        for name, (label, low, high, step) in _SLIDERS.items()
    )
    markup = (
        f'<figure class="hnn-explorer" data-model="{escape(json.dumps(model))}">\n'
        f'<div class="hnn-controls" hidden>\n{sliders}</div>\n'
        '<p role="status">This figure has sliders in the built book, where scripts run.</p>\n'
        '<div class="hnn-plots"><div role="img"></div><div role="img"></div></div>\n'
        f"<figcaption>{escape(_CAPTION)}</figcaption></figure>\n"
    )
    return Html(markup, f"Figure: {_CAPTION}")
