"""Whether the hyperbolic head beat the Euclidean one, as far as one seed can say."""

import math

from scipy import stats

from hnnbook.report.frames import to_frame
from hnnbook.report.intervals import Interval
from hnnbook.report.markup import Html, paragraph, table
from hnnlib.experiments.store.records import Run

_VERDICTS = {
    1: "Hyperbolic beat Euclidean in this pair of runs.",
    0: "Hyperbolic and Euclidean show no clear difference.",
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
    frame = to_frame(_curved_first(run, twin))[list(_COLUMNS)]
    if (frame.status == "completed").all():
        frame = frame.drop(columns="status")
    shown = table(
        frame.rename(columns=_COLUMNS),
        caption="The same data, seed and given settings in both geometries.",
        formats={_COLUMNS["accuracy"]: ".2f"},
    )
    return shown + twin_verdict(run, twin)


def twin_verdict(run: Run, twin: Run) -> Html:
    curved, flat = _curved_first(run, twin)
    if curved.divergence or flat.divergence:
        lead = "There is no comparison with a Euclidean head."
        return paragraph("A run that diverged has no result.", lead=lead)
    gap, unit = run_gap(curved, flat)
    return paragraph(
        f"{gap_in_words('Hyperbolic minus Euclidean', gap, unit)} This is no test of the ball: the "
        "heads also differ in their logits' scale and the rates that suit them, and each had one "
        "seed.",
        lead=_VERDICTS[gap.sign],
    )


def _curved_first(run: Run, twin: Run) -> tuple[Run, Run]:
    return (twin, run) if run.settings["geometry"] == "euclidean" else (run, twin)


def gap_in_words(subject: str, gap: Interval, unit: str) -> str:
    return (
        f"{subject} is {gap.mean:+z.2f} points of accuracy, with a 95% interval of {gap.low:+z.2f} "
        f"to {gap.high:+z.2f} on {gap.n:,} test {unit}."
    )


def run_gap(curved: Run, flat: Run) -> tuple[Interval, str]:
    """The difference in test accuracy, and what the test set is counted in."""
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
