"""Settings that remember whether a paper states them."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """Keywords of `run`, and the number of `seeds`. In `a | b`, the values of `b` win.

    >>> recipe = chosen(lr=0.5, seeds=2) | stated(lr=0.1)
    >>> print(recipe)
    stated: lr=0.1
    chosen: seeds=2
    >>> recipe.runs()
    [{'lr': 0.1, 'seed': 0}, {'lr': 0.1, 'seed': 1}]
    """

    #: What the paper says.
    stated: dict[str, Any]
    #: What it leaves open.
    chosen: dict[str, Any]

    def __or__(self, other: "Recipe") -> "Recipe":
        return Recipe(
            {k: v for k, v in self.stated.items() if k not in other.chosen} | other.stated,
            {k: v for k, v in self.chosen.items() if k not in other.stated} | other.chosen,
        )

    def __str__(self) -> str:
        return "\n".join(
            " ".join([f"{kind}:", *(f"{name}={value}" for name, value in values.items())])
            for kind, values in (("stated", self.stated), ("chosen", self.chosen))
        )

    @property
    def settings(self) -> dict[str, Any]:
        values = self.stated | self.chosen
        return deepcopy({name: value for name, value in values.items() if name != "seeds"})

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(range((self.stated | self.chosen)["seeds"]))

    def runs(self) -> list[dict[str, Any]]:
        return [self.settings | {"seed": seed} for seed in self.seeds]


def stated(**values: Any) -> Recipe:
    return Recipe(values, {})


def chosen(**values: Any) -> Recipe:
    return Recipe({}, values)
