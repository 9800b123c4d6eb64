"""Splitting a batch of any usual form into inputs and targets, and calling a model on it."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

LABEL_KEYS = ("labels", "label", "targets", "target", "y")
FORMS = (
    "A batch must be a pair (x, y), a tuple of the model's arguments and then y, or a dict with "
    f"one of the keys {LABEL_KEYS}. For any other, pass unpack=lambda batch: (x, y)."
)


def unpacked(model: nn.Module, batch: Any) -> tuple[Any, Any]:
    """Split a batch into the model's inputs and the targets.

    >>> unpacked(nn.Bilinear(1, 1, 1), ("a", "b", "y", "index"))
    (('a', 'b'), 'y')
    >>> unpacked(nn.Linear(1, 1), {"image": "x", "label": "y"})
    ('x', 'y')
    """
    if isinstance(batch, Sequence) and len(batch) >= 2:
        several = (n for n in range(2, len(batch)) if _needs(model, batch[:n]))
        return (batch[:n], batch[n]) if (n := next(several, 0)) else (batch[0], batch[1])
    if not isinstance(batch, Mapping):
        raise TypeError(f"{FORMS} This one is a {type(batch).__name__}.")
    label = next((key for key in LABEL_KEYS if key in batch), None)
    if label is None:
        raise TypeError(f"{FORMS} This one has the keys {list(batch)}.")
    signature = inspect.signature(model.forward)
    named = {k: v for k, v in batch.items() if _binds(signature.bind_partial, **{k: v})}
    if named.keys() - {label}:
        return named, batch[label]
    others = [value for key, value in batch.items() if key != label]
    return others[0] if len(others) == 1 else batch, batch[label]


class Caller(nn.Module):
    """Calls `model` on one argument x, which it unpacks if `forward` needs several.

    If `criterion` is one of torch's own losses, it returns only the logits.
    """

    def __init__(self, model: nn.Module, criterion: Any) -> None:
        super().__init__()
        self.model, self.training = model, model.training
        home = getattr(getattr(criterion, "func", criterion), "__module__", None) or ""
        self.wants_logits = home.startswith("torch.nn.")

    def forward(self, x: Any) -> Any:
        if isinstance(x, Mapping) and (keywords := self._keywords(x)):
            output = self.model(**keywords)
        elif isinstance(x, list | tuple) and _needs(self.model, x):
            output = self.model(*x)
        else:
            output = self.model(x)
        return logits_of(output) if self.wants_logits else output

    def _keywords(self, x: Mapping[str, Any]) -> dict[str, Any]:
        signature = inspect.signature(self.model.forward)
        keywords = {k: v for k, v in x.items() if k in signature.parameters or k not in LABEL_KEYS}
        return keywords if _binds(lambda: signature.bind(**keywords)) else {}


def sent(part: Any, device: torch.device) -> Any:
    """Return `part` with everything that is nested in it moved to `device`."""

    def send(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf.to(device, non_blocking=device.type == "cuda")
        return leaf.to(device) if hasattr(leaf, "to") else leaf

    return tree_map(send, part, is_leaf=lambda node: hasattr(node, "to"))


def logits_of(output: Any) -> Any:
    """Return the logits from a dict, a tuple or an object, or else the output as it is."""
    if isinstance(output, list | tuple):  # such as (loss, logits)
        tables = [part for part in output if isinstance(part, Tensor) and part.ndim > 1]
        output = tables[0] if len(tables) == 1 else output
    if isinstance(output, Mapping):
        return output.get("logits", output)
    return getattr(output, "logits", output)


def _needs(model: nn.Module, arguments: Sequence[Any]) -> bool:
    """Return whether `forward` accepts these as separate arguments, and not as a single one."""
    bind = inspect.signature(model.forward).bind
    return _binds(bind, *arguments) and not _binds(bind, arguments)


def _binds(bind: Any, /, *args: Any, **kwargs: Any) -> bool:
    try:
        bind(*args, **kwargs)
    except TypeError:
        return False
    return True
