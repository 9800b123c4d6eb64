"""A study's tasks and arms, with their settings, as a reader sees them before any run."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import pandas as pd

from hnnbook.evidence.chapter import Chapter
from hnnbook.report.markup import Html, table
from hnnbook.studies.arms import Arm, setting_text

#: The first is pinned, and the second changes no model.
_UNSHOWN = ("precision", "diagnostics")


def tasks(every: Sequence[Arm], chapter: Chapter) -> Html:
    """A row for the tasks on each kind of data."""
    shared, by_data = _shared(every), dict[str, list[Arm]]()
    for arm in every:
        by_data.setdefault(arm.task.data, []).append(arm)
    lines = [
        {
            "Tasks": ", ".join(
                " / ".join(dict.fromkeys(filter(None, labels)))
                for labels in zip_longest(*(arm.task.labels for arm in same))
            ),
            "Settings": _merged(shared[arm.task.name] for arm in same),
            "Seeds": _either(", ".join(map(str, chapter.seeds_of(arm))) for arm in same),
        }
        for same in by_data.values()
    ]
    count = f"{len(shared)} task{'s' * (len(shared) > 1)}"
    caption = f"The study's {count}. A setting that is not shown has its default."
    return table(pd.DataFrame(lines), caption=caption)


def arms(every: Sequence[Arm]) -> Html:
    """A row for the arms of each label, with the settings that their tasks leave to them."""
    shared, by_label = _shared(every), dict[str, list[Arm]]()
    for arm in every:
        by_label.setdefault(arm.label, []).append(arm)
    lines = []
    for label, same in by_label.items():
        own = dict.fromkeys(k for a in same for k in _shown(a) if k not in shared[a.task.name])
        settings = ({name: arm.settings.get(name, "default") for name in own} for arm in same)
        lines.append({"Arm": label, "Settings": _merged(settings) or None})
    caption = "Its arms. Several values are a sweep, or differ from task to task."
    return table(pd.DataFrame(lines), caption=caption)


def _shown(arm: Arm) -> dict[str, Any]:
    return {name: value for name, value in arm.settings.items() if name not in _UNSHOWN}


def _shared(every: Iterable[Arm]) -> dict[str, dict[str, Any]]:
    """By task, the settings on which all its arms agree."""
    shared: dict[str, dict[str, Any]] = {}
    for arm in every:
        so_far = shared.get(arm.task.name, _shown(arm))
        shared[arm.task.name] = {k: v for k, v in so_far.items() if arm.has(**{k: v})}
    return shared


def _merged(settings: Iterable[Mapping[str, Any]]) -> str:
    """Each setting with all its values.

    >>> _merged([{"c": 1.0, "method": "sam"}, {"c": 0.01, "method": "sam"}])
    'c = 0.01 or 1; method = sam'
    """
    values: dict[str, list[Any]] = {}
    for each in settings:
        for name, value in each.items():
            values.setdefault(name, []).append(value)
    for found in values.values():
        if all(isinstance(value, int | float) for value in found):
            found.sort()
    return "; ".join(f"{k} = {_either(map(setting_text, found))}" for k, found in values.items())


def _either(texts: Iterable[str]) -> str:
    *others, last = dict.fromkeys(texts)
    return f"{', '.join(others)} or {last}" if others else last
