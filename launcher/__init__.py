"""One command line and one exactly resumable loop for scientific models. Recipes import only these and `tables`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .config import Config, DataConfig, setting
from .console import log, progress
from .errors import UserError, nearest
from .files import cached, stamp
from .text import read_text, read_yaml

if TYPE_CHECKING:
    from .api import load, resume, train
    from .processes import share
    from .randomness import Draw, Draws
    from .recipe import Examples, Recipe
    from .sharding import whole_weights
    from .sums import Loss, Mean
    from .tables import read_sheet

__all__ = [
    "Config",
    "DataConfig",
    "Draw",
    "Draws",
    "Examples",
    "Loss",
    "Mean",
    "Recipe",
    "UserError",
    "cached",
    "load",
    "log",
    "nearest",
    "progress",
    "read_sheet",
    "read_text",
    "read_yaml",
    "resume",
    "setting",
    "share",
    "stamp",
    "train",
    "whole_weights",
]

# These need torch, which takes seconds to import and which `launcher --help` can do without.
_LAZY = {
    "Draw": "randomness",
    "Draws": "randomness",
    "Examples": "recipe",
    "Loss": "sums",
    "Mean": "sums",
    "Recipe": "recipe",
    "load": "api",
    "read_sheet": "tables",
    "resume": "api",
    "share": "processes",
    "train": "api",
    "whole_weights": "sharding",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'launcher' has no attribute {name!r}")
    return getattr(import_module(f".{_LAZY[name]}", __name__), name)
