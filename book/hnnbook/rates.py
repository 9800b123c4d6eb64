"""The committed table of tuned learning rates, which `python -m hnnbook tune` writes."""

import csv
import io
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hnnlib._utils.files import write_whole
from hnnlib.experiments.planning.defaults import STARTING_C

TABLE = Path(__file__).with_name("experiments") / "rates.csv"
#: The settings that give a method a learning rate of its own, with the values that go unsaid.
_DECISIVE = {"c": None, "logit_scale": 1.0, "clip": 1.0, "dim": None, "rescale_gradient": False}


class Rate(NamedTuple):
    lr: float
    #: Each trial as "learning rate:validation accuracy", or where the rate was taken from.
    trials: str


def method_key(settings: dict[str, Any]) -> str:
    """Return the name under which the table holds a method's learning rate.

    The paper's method is SAM with steps on c, so it takes the learning rate of SAM at its starting
    c. The two then differ in those steps alone.

    >>> method_key({"geometry": "clipped", "method": "paper", "rho": 0.1})
    'clipped sam c=1'
    """
    head, method = settings["geometry"], settings["method"].replace("paper", "sam")
    values = settings | {"c": None if head == "euclidean" else settings.get("c", STARTING_C[head])}
    said = (f"{k}={values[k]:g}" for k, usual in _DECISIVE.items() if values.get(k, usual) != usual)
    return " ".join([head, method, *said])


@cache
def read_rates() -> dict[tuple[str, str], Rate]:
    """Return the table, by the task's name and the method's key."""
    _, *rows = csv.reader(TABLE.read_text("utf-8").splitlines())
    return {(task, method): Rate(float(lr), trials) for task, method, lr, trials in rows}


def write_rates(rates: dict[tuple[str, str], Rate]) -> None:
    text = io.StringIO()
    rows = [(*key, *rate) for key, rate in sorted(rates.items())]
    csv.writer(text, lineterminator="\n").writerows([("task", "method", "lr", "trials"), *rows])
    write_whole(TABLE, text.getvalue().encode())
    read_rates.cache_clear()
