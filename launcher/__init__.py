"""One command line and one exactly resumable loop for scientific models. Recipes import only these and `tables`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .config import Config, DataConfig, setting
from .console import log, progress, tell_once
from .errors import UserError, nearest, require_at_most, some
from .files import cached, digest, stamp
from .text import read_text, read_yaml

if TYPE_CHECKING:
    from .api import load, resume, train
    from .devices import tensor_like, to_device
    from .pictures import new_figure, set_title
    from .processes import share
    from .randomness import Draw, Draws
    from .recipe import Examples, Lazy, Recipe
    from .sharding import whole_weights
    from .sums import Loss, Mean, summed
    from .tables import read_sheet

__all__ = [
    "Config",
    "DataConfig",
    "Draw",
    "Draws",
    "Examples",
    "Lazy",
    "Loss",
    "Mean",
    "Recipe",
    "UserError",
    "cached",
    "digest",
    "load",
    "log",
    "nearest",
    "new_figure",
    "progress",
    "read_sheet",
    "read_text",
    "read_yaml",
    "require_at_most",
    "resume",
    "set_title",
    "setting",
    "share",
    "some",
    "stamp",
    "summed",
    "tell_once",
    "tensor_like",
    "to_device",
    "train",
    "whole_weights",
]

# These need torch or Matplotlib, which are slow to import and which `launcher --help` can do without.
_LAZY = {
    "Draw": "randomness",
    "Draws": "randomness",
    "Examples": "recipe",
    "Lazy": "recipe",
    "Loss": "sums",
    "Mean": "sums",
    "Recipe": "recipe",
    "load": "api",
    "new_figure": "pictures",
    "read_sheet": "tables",
    "resume": "api",
    "set_title": "pictures",
    "share": "processes",
    "summed": "sums",
    "tensor_like": "devices",
    "to_device": "devices",
    "train": "api",
    "whole_weights": "sharding",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'launcher' has no attribute {name!r}")
    return getattr(import_module(f".{_LAZY[name]}", __name__), name)
