"""Checks what a recipe's methods return, so that a mistake is explained where it is made."""

import inspect
import json
from collections.abc import Callable, Mapping, Sized
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.utils.data import IterableDataset

from .errors import UserError
from .sums import Mean

T = TypeVar("T")


def _is_examples(value: Any) -> bool:
    is_indexed = isinstance(value, Sized) and hasattr(value, "__getitem__")
    return is_indexed and not isinstance(value, IterableDataset | Mapping | str)


def _is_number(value: Any) -> bool:
    return (
        value.numel() == 1
        if isinstance(value, Tensor)
        else hasattr(value, "__float__") and getattr(value, "size", 1) == 1
    )


def _is_mean(value: Any) -> bool:
    return isinstance(value, Mean) and _is_number(value.total) and _is_number(value.count)


def _is_loss(value: Any) -> bool:
    return _is_mean(value) and _named(_is_mean)(getattr(value, "metrics", {}))


def _is_json(value: Any) -> bool:
    try:
        return isinstance(json.loads(json.dumps(value)), dict)
    except (TypeError, ValueError):
        return False


def _named(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Mapping) and all(isinstance(k, str) and is_item(v) for k, v in value.items())


_EXAMPLES = "a list or a map-style Dataset (the engine makes the batches, so not a DataLoader)"
_FIGURES = (_named(lambda item: hasattr(item, "savefig")), "a dict of Matplotlib figures by name")
CONTRACT: dict[str, tuple[Callable[[Any], bool], str]] = {
    "training_set": (lambda value: value is None or _is_examples(value), _EXAMPLES),
    "build_model": (lambda value: isinstance(value, nn.Module), "one torch.nn.Module; an nn.ModuleDict holds several"),
    "loss": (
        _is_loss,
        "a launcher.Mean of one summed tensor and its count, such as Mean.of(errors), and any metrics as Means",
    ),
    "measure": (_is_json, "a dict of JSON values, so lists in place of arrays"),
    "state_dict": (_named(lambda item: isinstance(item, Tensor)), "a dict of tensors by name"),
    "evaluation_sets": (_named(_is_examples), f"a dict of named sets, each {_EXAMPLES}"),
    "evaluate": (_named(_is_mean), "a dict of launcher.Means by name, such as {'error': Mean.of(errors)}"),
    "summarize": (_named(_is_number), "a dict of numbers by name"),
    "pictures": _FIGURES,
    "charts": _FIGURES,
}


def call(method: Callable[..., T], *arguments: Any) -> T:
    """Calls a method of a recipe."""
    try:
        value = method(*arguments)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # raised inside it, and not by the call
            raise
        from .recipe import Recipe

        names = ", ".join(inspect.signature(getattr(Recipe, method.__name__)).parameters)
        raise UserError(f"{place_of(method)} must take ({names}).") from None
    is_right, wanted = CONTRACT.get(method.__name__, (lambda _: True, ""))
    if not is_right(value):
        raise UserError(f"{place_of(method)} must return {wanted}. It returned {_described(value)}.")
    return value


def place_of(method: Callable[..., Any]) -> str:
    return f"{method.__qualname__} ({method.__code__.co_filename}, line {method.__code__.co_firstlineno})"


def _described(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_described(item)}" for key, item in list(value.items())[:6]) + "}"
    if isinstance(value, Mean):
        metrics = f", metrics={_described(value.metrics)}" if getattr(value, "metrics", None) else ""  # type: ignore[attr-defined]
        return f"{type(value).__name__}({_described(value.total)}, {_described(value.count)}{metrics})"
    shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
    return "None" if value is None else type(value).__name__ + shape
