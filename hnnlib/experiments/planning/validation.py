"""Check settings against a pydantic model, with errors that suggest the nearest valid name."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args, get_origin

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from hnnlib.errors import SettingsError

Model = TypeVar("Model", bound=BaseModel)

#: Common names for a choice, for which the nearest spelling would be a wrong suggestion.
_SYNONYMS = {
    "learning_rate": "lr",
    "curvature": "c",
    "model": "backbone",
    "wd": "weight_decay",
    "gpu": "cuda",
}


class Validated(BaseModel):
    """A base class for settings, which also accepts them as they come from a command line.

    papermill and `python -m hnnlib` pass lists and dicts as text, and papermill turns text that
    looks like a number into one. Each value is converted to its field's type.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _converted(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None:
            return None
        annotation = cls.model_fields[str(info.field_name)].annotation
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("it cannot be True or False.")
        if isinstance(value, int | float) and annotation in (str, str | None):
            return str(value)  # papermill makes a number of a name such as 2024
        if isinstance(value, list | tuple | int | float) and annotation == tuple[str, ...]:
            return [str(item) for item in np.ravel(np.array(value, object))]
        if isinstance(value, str) and get_origin(annotation) is tuple:
            return _items(value.strip())
        if isinstance(value, int | float) and get_origin(annotation) is tuple:
            return [value]  # with no comma, papermill makes a number of it
        if isinstance(value, str) and get_origin(annotation) is dict:
            try:
                return json.loads(value)
            except json.JSONDecodeError:
                raise ValueError('expected a JSON object, such as {"name": 1}.') from None
        return value


def _items(text: str) -> list[str]:
    """Split text at its commas into a list, keeping quoted items whole.

    >>> _items("Mass (g), age"), _items("['wing, left', 2]")
    (['Mass (g)', 'age'], ['wing, left', '2'])
    """
    inner = text[1:-1] if re.fullmatch(r"\[.*]|\(.*\)", text) else text
    items = re.findall(r"""\s*("[^"]*"|'[^']*'|[^,]+)\s*(?:,|$)""", inner)
    return [re.sub(r"""^(["'])(.*)\1$""", r"\2", item.strip()) for item in items if item.strip()]


def nearest(name: object, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice most like `name`.

    >>> nearest("epoch", ["epochs", "seed"])
    "Did you mean 'epochs'? The choices are epochs, seed."
    """
    choices = list(choices)
    if not choices:
        return "There are none to choose from."
    word = str(name).lower()
    if _SYNONYMS.get(word) in choices:
        word = _SYNONYMS[word]
    (match,) = difflib.get_close_matches(word, choices, n=1, cutoff=0)
    listing = f" The choices are {', '.join(choices)}." if len(choices) <= 20 else ""
    return f"Did you mean {match!r}?{listing}"


def validate(model: type[Model], values: Mapping[str, Any], within: str = "") -> Model:
    """Return `model` built from `values`, or raise one SettingsError that lists every fault.

    If the values are the entries of a dict setting, `within` is that setting's name.
    """
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        faults: dict[object, str] = {}
        for fault in error.errors():  # a union reports each of its members: keep the first
            faults.setdefault(fault["loc"][:1], _explain(fault, model, within))
        raise SettingsError("\n".join(faults.values())) from None


def _explain(fault: ErrorDetails, model: type[BaseModel], within: str) -> str:
    """Return one of pydantic's errors as a sentence that names the setting."""
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not fault["loc"]:
        return f"{within or 'settings'}: {message}"
    key = str(fault["loc"][0])
    name = f"{within}[{key!r}]" if within else key
    if fault["type"] == "extra_forbidden":
        return f"Unknown setting {name}. {nearest(key, model.model_fields)}"
    if fault["type"] == "literal_error":
        message = nearest(fault["input"], re.findall(r"'([^']+)'", fault["ctx"]["expected"]))
    if key == "c" and fault["type"] == "greater_than_equal":
        message += ". The ball's curvature is −c, so for a curvature of −1 pass c=1."
    if key == "clip" and fault["input"] is None:
        message += ". For no clipping, pass geometry='hnn'."
    return f"{name}={fault['input']!r} is not valid: {message}"
