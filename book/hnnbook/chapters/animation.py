"""A 2-D embedding, filmed while its curvature is learned."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from hnnbook.disk import colours, draw_points, draw_regions, draw_rim, pale, square_panel
from hnnbook.evidence.chapter import Chapter
from hnnbook.evidence.unrecorded import Workbench
from hnnbook.report.markup import Html, figure, paragraph
from hnnbook.report.style import PALETTE, panel
from hnnlib._utils.model_state import preserved
from hnnlib.errors import SettingsError
from hnnlib.experiments.diagnostics.diagnostic import fixed_sample
from hnnlib.nn.geometry import expmap0, project
from hnnlib.nn.head import HyperbolicHead
from hnnlib.nn.mlr import mlr_logits
from hnnlib.objectives.base import Objective

SETTINGS = {"geometry": "hnn", "method": "learned", "c": 1e-4, "shift_scale": 1.0, "epochs": 30}
MAX_POINTS, MAX_FRAMES = 400, 31
_INCHES, _DPI = 3.8, 110
#: A palette has 256 colours: some greys for the text, and two for each class.
_GREYS, _MAX_CLASS_COLOURS = 16, 120
_FRAME_SECONDS = 0.4
#: The frames lie in one tall image, which a style slides past a window. So a checkbox can pause it
#: with no script, and where styles are stripped, or motion is unwanted, the last frame shows.
_STYLE = """<style>
@keyframes hnn-film { from { object-position: top } 85%, to { object-position: bottom } }
.hnn-film:has(:checked) img { animation-play-state: paused !important }
@media (prefers-reduced-motion) { .hnn-film img { animation: none !important } }
</style>
"""


@dataclass(frozen=True)
class Frame:
    """The head and its validation points, rescaled to the disk of curvature 1."""

    c: float
    points: Tensor
    labels: Tensor
    shift: Tensor
    normal: Tensor
    names: Sequence[str] = ()

    def logits(self, points: Tensor) -> Tensor:
        return mlr_logits(project(points, 1), self.shift, self.normal, 1)


@dataclass(frozen=True)
class Film:
    dataset: str
    seed: int
    #: Before training, and after each epoch.
    frames: list[Frame]
    val_accuracy: list[float]


def film(chapter: Chapter) -> Film:
    """Train on the planted tree, or on the chapter's own data, with the first of its seeds."""
    bench, frames, seed = Workbench(chapter, "tree"), [], chapter.seeds[0]
    # The tree is 2-D already, and a projection could make up for any c by rescaling it.
    projection = {} if bench.dataset == "tree" else {"dim": 2, "backbone": "mlp"}
    _, history = bench.train(
        SETTINGS | projection | {"seed": seed}, lambda objective: frames.append(frame(objective))
    )
    return Film(bench.name, seed, frames, [row["val_accuracy"] for row in history.epochs])


@torch.no_grad()
def frame(objective: Objective) -> Frame:
    model, head = objective.model, objective.model.head
    if not isinstance(head, HyperbolicHead) or head.dim != 2 or head.c.ndim or not head.c > 0:
        raise SettingsError("The animation needs a hyperbolic head with dim=2, one ball and c > 0.")
    sample = fixed_sample(objective.task.data.validation, MAX_POINTS)
    with preserved(model, training=False):
        u = head.tangent(model.features(sample.read(torch.arange(len(sample)))))
    root = math.sqrt(head.c)
    shift = expmap0(root * head.shift_scale * head.shift, 1)
    points, names = expmap0(root * u, 1), objective.task.data.classes
    return Frame(float(head.c), points, sample.labels, shift, head.normal / root, names)


def animation(film: Film) -> Html:
    epochs = np.unique(np.linspace(0, len(film.frames) - 1, MAX_FRAMES).round().astype(int))
    pictures = [_picture(film.frames[epoch], epoch) for epoch in epochs]
    strip = base64.b64encode(_strip(pictures, classes=len(film.frames[0].shift))).decode()
    (width, height), count = pictures[0].size, len(pictures)
    caption = (
        f"Validation points of {film.dataset} in the ball, drawn with radius 1, while c is learned "
        f"(seed {film.seed}). Colours are true classes, and the shading is the predicted class."
    )
    alt = "An animation of points and class regions in a disk, from the first epoch to the last."
    markup = (
        f'{_STYLE}<figure class="hnn-film">\n<img alt="{alt}" width="{width}" '
        f'style="max-width: 100%; height: auto; aspect-ratio: {width} / {height}; '
        f"object-fit: cover; object-position: bottom; "
        f'animation: hnn-film {count * _FRAME_SECONDS:.1f}s steps({count}, jump-none) infinite" '
        f'src="data:image/png;base64,{strip}">\n'
        '<p><label><input type="checkbox"> Pause</label></p>\n'
        f"<figcaption>{escape(caption)}</figcaption></figure>\n"
    )
    return Html(markup, f"Figure: {caption}")


def curves(film: Film) -> Html:
    path, colour = [frame.c for frame in film.frames], PALETTE["Learned c, unclipped"]
    curvature, accuracy = panel("Epoch", "c"), panel("Epoch", "Validation accuracy (%)")
    curvature.plot(path, color=colour)
    curvature.set(yscale="log")
    accuracy.plot(range(1, len(path)), film.val_accuracy, color=colour)
    for axes in (curvature, accuracy):
        axes.locator_params("x", integer=True, nbins=5)
    return figure(
        curvature,
        accuracy,
        caption="The same run, after each epoch.",
        alt=["The learned c against the epoch.", "Validation accuracy against the epoch."],
    ) + paragraph(f"In this run, c ended {_change(path[-1] / path[0])} its start of {path[0]:.2g}.")


def _change(ratio: float) -> str:
    """Coarse, because another processor's rounding can send training down another path."""
    if 0.1 <= ratio <= 10:
        return "within a factor of ten of"
    return f"more than ten times {'above' if ratio > 1 else 'below'}"


def _picture(frame: Frame, epoch: int) -> Image.Image:
    axes = square_panel("√c x", 1.03, f"Epoch {epoch}, c = {frame.c:.2g}", (_INCHES, _INCHES))
    draw_regions(axes, frame.logits, draw_rim(axes, 1), names=frame.names)
    draw_points(axes, frame.points, frame.labels, len(frame.shift))
    drawing = axes.get_figure()
    assert isinstance(drawing, Figure)
    drawing.set(dpi=_DPI, layout_engine="none")  # a fixed layout, so that frames do not jitter
    share = _INCHES / drawing.get_figheight()  # the key has the rest
    axes.set_position((0.16, 1 - 0.85 * share, 0.78, 0.78 * share))
    canvas = FigureCanvasAgg(drawing)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _strip(pictures: Sequence[Image.Image], classes: int) -> bytes:
    """A PNG of the frames, top to bottom. A small palette keeps it light."""
    strong = colours(min(classes, _MAX_CLASS_COLOURS))
    greys = np.linspace(0, 1, _GREYS).repeat(3).reshape(-1, 3)
    entries = np.concatenate([greys, strong, [pale(colour) for colour in strong]])
    palette = Image.new("P", (1, 1))
    palette.putpalette((255 * entries).round().astype(np.uint8).tobytes())
    strip, file = Image.fromarray(np.concatenate(list(map(np.asarray, pictures)))), io.BytesIO()
    strip.quantize(palette=palette, dither=Image.Dither.NONE).save(file, "PNG", optimize=True)
    return file.getvalue()
