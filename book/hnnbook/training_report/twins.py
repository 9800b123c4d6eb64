"""Whether the hyperbolic head beat the Euclidean one, as far as one seed can say."""

import math

from scipy import stats

from hnnbook.report.frames import to_frame
from hnnbook.report.intervals import Interval
from hnnbook.report.markup import Html, paragraph, table
from hnnlib.experiments.store.records import Run

_VERDICTS = {
    1: "Hyperbolic beat Euclidean in this pair of runs.",
    0: "This pair of runs shows no clear difference.",
    -1: "Euclidean beat hyperbolic in this pair of runs.",
}
_COLUMNS = {
    "arm": "Run",
    "status": "Status",
    "accuracy": "Test accuracy (%)",
    "nll": "Test loss",
    "c": "c",
    "lr": "lr",
}


def comparison(run: Run, twin: Run) -> Html:
    """A table of the two runs, of which one is Euclidean, and a verdict."""
    curved, flat = (twin, run) if run.settings["geometry"] == "euclidean" else (run, twin)
    frame = to_frame([curved, flat])[list(_COLUMNS)]
    if (frame.status == "completed").all():
        frame = frame.drop(columns="status")
    shown = table(
        frame.rename(columns=_COLUMNS),
        caption="The same data, seed and given settings in both geometries.",
        formats={_COLUMNS["accuracy"]: ".2f"},
    )
    return shown + _verdict(curved, flat)


def _verdict(curved: Run, flat: Run) -> Html:
    if curved.divergence or flat.divergence:
        return paragraph("A run that diverged has no result.", lead="There is no comparison.")
    gap, unit = _gap(curved, flat)
    return paragraph(
        f"Hyperbolic minus Euclidean is {gap.mean:+.2f} points of accuracy, with a 95% interval "
        f"of {gap.low:+.2f} to {gap.high:+.2f} on {gap.n:,} test {unit}. That allows for the "
        "size of the test set, but not for the luck of one seed, nor for settings that suit one "
        "geometry better. Try other seeds and learning rates before you rely on it.",
        lead=_VERDICTS[gap.sign],
    )


def _gap(curved: Run, flat: Run) -> tuple[Interval, str]:
    first, second = curved.metrics["accuracy"], flat.metrics["accuracy"]
    if "accuracy_ci95" not in curved.metrics:
        return accuracy_gap(first, second, curved.data["sizes"]["test"]), "samples"
    gap = first - second
    margin = math.hypot(curved.metrics["accuracy_ci95"], flat.metrics["accuracy_ci95"])
    return Interval(gap, gap - margin, gap + margin, curved.settings["test_episodes"]), "episodes"


def accuracy_gap(first: float, second: float, samples: int) -> Interval:
    """first − second, for two accuracies in percent on `samples` test samples each.

    The interval is Agresti and Caffo's (2000): Wald's, after adding a right and a wrong answer to
    each side, which keeps it sound for small samples and at 100%. It ignores variation over seeds.
    """
    n = samples + 2
    p, q = ((accuracy / 100 * samples + 1) / n for accuracy in (first, second))
    margin = float(stats.norm.ppf(0.975)) * math.sqrt((p * (1 - p) + q * (1 - q)) / n)
    return Interval(first - second, 100 * (p - q - margin), 100 * (p - q + margin), samples)
