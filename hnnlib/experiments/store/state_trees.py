"""A nested `state_dict` as strict JSON and a flat set of tensors, and back."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def pack(value: Any, tensors: dict[str, Tensor]) -> Any:
    """JSON in which an object tags what JSON lacks. Tensors are moved to `tensors`.

    >>> tensors = {}
    >>> pack({0: (torch.ones(1), math.inf)}, tensors)
    {'dict': [[0, {'tuple': [{'tensor': '0'}, {'float': 'inf'}]}]]}
    >>> unpack(_, tensors)
    {0: (tensor([1.]), inf)}
    """
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value
        # The layout decides which kernel runs, and so the last bit of the result.
        last = not value.is_contiguous() and value.is_contiguous(memory_format=torch.channels_last)
        return {"channels_last" if last else "tensor": name}
    if isinstance(value, Mapping):
        return {"dict": [[pack(key, tensors), pack(item, tensors)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": pack(list(value), tensors)}
    if isinstance(value, list):
        return [pack(item, tensors) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"A checkpoint holds tensors and plain values, not a {type(value).__name__}.")


def unpack(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    match value:
        case {"tensor": name}:
            return tensors[name]
        case {"channels_last": name}:
            return tensors[name].contiguous(memory_format=torch.channels_last)
        case {"dict": pairs}:
            return {unpack(key, tensors): unpack(item, tensors) for key, item in pairs}
        case {"tuple": items}:
            return tuple(unpack(items, tensors))
        case {"float": text}:
            return float(text)
        case list():
            return [unpack(item, tensors) for item in value]
    return value
