"""A chapter's study, which a reader sees, may change, and then runs."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hnnbook.evidence import study_tables
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.paired import compare
from hnnbook.evidence.verdicts import NOT_TESTED, Claim, claims_table
from hnnbook.progress import announce, visible_progress
from hnnbook.report.markup import Html, paragraph
from hnnbook.studies.arms import Arm
from hnnbook.studies.experiment import Experiment
from hnnlib.errors import SettingsError
from hnnlib.experiments.executors.dry_run import dry_run, duration
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.validation import nearest, validate


@dataclass(frozen=True, repr=False)
class Study:
    #: By the section that shows it: an experiment, or a function that lists its arms.
    parts: Mapping[str, Experiment | Callable[[Chapter], Sequence[Arm]]]
    #: What the chapter compares, in words.
    comparison: str
    #: What stands in for the paper's data and networks. It is true of the book's own runs alone.
    stand_ins: str = ""
    claims: Callable[[Parts], list[Claim]] | None = None
    chapter: Chapter = field(default_factory=lambda: validate(Chapter, {}))
    #: A reader's choices: the labels of the arms to keep, settings by label, and pairs to judge.
    kept: tuple[str, ...] | None = None
    changes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    pairs: tuple[tuple[str, str], ...] = ()

    def under(self, chapter: Chapter) -> "Study":
        """At the scale, and on the data, that a notebook's parameters name."""
        return replace(self, chapter=chapter)

    def override(
        self,
        *,
        tasks: str | Sequence[str] | None = None,
        arms: Sequence[str] | Mapping[str, Mapping[str, Any]] | None = None,
        seeds: Sequence[int] | None = None,
        settings: Mapping[str, Any] | None = None,
        compare: Sequence[tuple[str, str]] | None = None,
    ) -> "Study":
        """The study with other fields. None leaves a field as it is.

        Args:
            tasks: The names of those to keep, or a regular expression that finds them.
            arms: The names of those to keep, or new settings by an arm's name.
            seeds: For every arm, in place of each task's own.
            settings: For every run.
            compare: Pairs of arms. The claim that the first is more accurate is judged too.
        """
        if tasks is not None and not isinstance(tasks, str):
            tasks = f"^({'|'.join(map(re.escape, _known('task', tasks, self.tasks)))})$"
        values = self.chapter.model_dump(exclude_unset=True)
        values |= {k: v for k, v in {"only": tasks, "seeds": seeds}.items() if v is not None}
        values["settings"] = {**self.chapter.settings, **(settings or {})}
        new = self.under(validate(Chapter, values))
        if isinstance(arms, Mapping):
            _known("arm", arms, new.arms)
            if not all(isinstance(each, Mapping) for each in arms.values()):
                raise SettingsError('arms gives each name its settings, as in {"SAM": {"lr": 1}}.')
            new = replace(new, changes={**new.changes, **arms})
        elif arms is not None:
            new = replace(
                new, kept=_known("arm", [arms] if isinstance(arms, str) else arms, new.arms)
            )
        if compare is not None:
            if any(isinstance(pair, str) or len(pair) != 2 for pair in compare):
                raise SettingsError('compare lists pairs of arms, as in [("SAM", "SGD")].')
            _known("arm", [name for pair in compare for name in pair], new.arms)
            for first, second in compare:
                if not new._share_a_task(first, second):
                    raise SettingsError(f"No task has both {first!r} and {second!r} to compare.")
            new = replace(new, pairs=tuple((first, second) for first, second in compare))
        return new

    def _share_a_task(self, *labels: str) -> bool:
        return any(
            set.intersection(*({a.task.name for a in arms if a.label == name} for name in labels))
            for arms in self.by_part.values()
        )

    @cached_property
    def by_part(self) -> dict[str, list[Arm]]:
        asked = {
            k: v if isinstance(v, Experiment) else v(self.chapter) for k, v in self.parts.items()
        }
        return {
            name: [
                replace(arm, overrides=dict(self.changes.get(arm.label, {})))
                for arm in arms
                if self.kept is None or arm.label in self.kept
            ]
            for name, arms in self.chapter.kept(**asked).items()
        }

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(a.task.name for arms in self.by_part.values() for a in arms))

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(arm.label for arms in self.by_part.values() for arm in arms))

    @property
    def is_the_books(self) -> bool:
        """Whether it has the data, networks and schedules that the book's prose is about."""
        chapter = self.chapter
        changed = chapter.dataset is not None or chapter.settings or self.changes
        return chapter.profile == "cpu" and not changed

    def remark(self, text: str) -> Html:
        """A paragraph on the book's own runs, which is left out for any others."""
        whole = self.is_the_books and self.chapter.only is None and self.kept is None
        return paragraph(text) if whole and text else Html()

    def show(self, estimate: bool = True) -> Html:
        """The tasks, arms, seeds and comparison, and how long the missing runs will take."""
        arms = [arm for arms in self.by_part.values() for arm in self.chapter.adjusted(arms)]
        own = "".join(f" Yours: {first} against {second}." for first, second in self.pairs)
        return (
            self.remark(self.stand_ins)
            + study_tables.tasks(arms, self.chapter)
            + study_tables.arms(arms)
            + paragraph(self.comparison + own, lead="The comparison.")
            + (self._time() if estimate else Html())
        )

    def _time(self) -> Html:
        chapter = self.chapter
        elsewhere = chapter.results_dir not in (None, published_results())
        anew = chapter.recompute or elsewhere or "seeds" in chapter.model_fields_set
        if chapter.profile == "quick" or (self.is_the_books and not anew):
            return Html()  # it takes a minute, or it is all recorded
        runs = [run for arms in self.by_part.values() for run in chapter.runs(arms)]
        with visible_progress():
            found = dry_run(runs, **chapter.execution)
        states = [entry.status for entry in found.entries if entry.status != "repeat"]
        text = f"{states.count('to train')} of {len(states)} runs need training"
        if found.seconds:
            text += f", which takes about {duration(found.seconds)} one run at a time"
        if blocked := states.count("blocked"):
            text += f". Another {blocked} cannot be trained"
        announce(f"{text}.")
        return paragraph(f"{text}.", lead="The time.")

    def run(self) -> Parts:
        """Read the runs, training those that have no record."""
        return self.chapter.parts(**self.by_part)

    def verdicts(self, parts: Parts) -> Html:
        """Of the reader's own comparisons, and of the chapter's claims."""
        own: dict[str, Claim] = {}
        for results in (some for part in parts.values() for some in part.by_scale()):
            data = " and ".join(dict.fromkeys(results.by_name[t].data for t in results.tasks))
            for pair in self.pairs:
                statement = f"{pair[0]} is more accurate than {pair[1]}, on {data}"
                if statement not in own and (found := compare(results, [pair])) != NOT_TESTED:
                    own[statement] = results.claim(statement, "yours", "not compared", found)
        claims = [*own.values(), *(self.claims(parts) if self.claims else [])]
        return claims_table(claims) if claims else Html()


def _known(kind: str, names: Iterable[str], choices: Sequence[str]) -> tuple[str, ...]:
    if not (names := tuple(names)):
        raise SettingsError(f"Name at least one {kind}, or give None.")
    for name in names:
        if name not in choices:
            raise SettingsError(f"The study has no {kind} {name!r}. {nearest(name, choices)}")
    return names
