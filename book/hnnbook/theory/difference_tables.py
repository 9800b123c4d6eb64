"""The evidence on the page of differences from the printed text."""

import math
from collections.abc import Callable, Sequence

import pandas as pd

from hnnbook.report.markup import Html, table
from hnnbook.theory import examples
from hnnbook.theory.approximation import ORDER
from hnnbook.theory.examples import Example
from hnnbook.theory.generalisation import complexity

#: About ResNet-18's weights, and CIFAR's training set.
WEIGHTS, SAMPLES = 11_200_000, 50_000


def formulas() -> Html:
    caption = "At c = 1 and x = (0.5, 0)."
    return _examples(examples.formula_examples(), ("As printed", "hnnlib"), caption)


def counterexamples() -> Html:
    caption = "Each left side is above its bound. The first four are at c = 1."
    return _examples(examples.counterexamples(), ("Printed bound", "Left side"), caption)


def hypergradient_terms() -> Html:
    caption = "For the training loss 2w² − cw and the validation loss w, with J = K = 2 and no α."
    return _examples(examples.hypergradient_examples(), ("Eq. 144", "Exact"), caption)


def ranges() -> Html:
    return _swept(examples.constants_at, "c", (1e-8, 1e-4, 0.01, 1.0, 4.0), "At fixed points.")


def sharpness_forms() -> Html:
    return _swept(examples.sharpness_at, "‖g‖", (0.1, 0.5, 1.0, 2.0), f"For K = {ORDER}.")


def complexity_at_scale() -> Html:
    def at(radius: float) -> dict[str, float]:
        return {f"‖w‖ = {w}": complexity(w, radius, WEIGHTS, SAMPLES) for w in (10, 30, 100)}

    caption = (
        f"Eq. 71 for {WEIGHTS:,} weights and {SAMPLES:,} samples. Guessing among 100 classes has a "
        f"loss of {math.log(100):.3g}."
    )
    return _swept(at, "ρ", (0.01, 0.05, 0.8), caption)


def _examples(rows: Sequence[Example], headings: tuple[str, str], caption: str) -> Html:
    cells = [(row.place, row.case, _number(row.printed), _number(row.found)) for row in rows]
    return table(pd.DataFrame(cells, columns=["Place", "Case", *headings]), caption=caption)


def _swept(
    values: Callable[[float], dict[str, float]], name: str, points: Sequence[float], caption: str
) -> Html:
    frame = pd.DataFrame({f"{name} = {point:g}": values(point) for point in points})
    return table(frame.map(_number).rename_axis("Quantity"), caption=caption)


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "not real" if math.isnan(value) else "infinite"
    return f"{float(f'{round(value, 12) + 0.0:.3g}'):,g}"
