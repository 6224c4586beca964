"""Finds a recipe by its name, its file or its module."""

import ast
import sys
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .errors import UserError, nearest
from .recipe_files import import_file

if TYPE_CHECKING:
    from .recipe import Recipe

_handed: dict[str, type["Recipe"]] = {}


def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in sorted(entry_points(group="launcher.recipes"), key=lambda p: p.name)}


def summary(point: EntryPoint) -> str:
    """The first line of the module's docstring, read without running the module."""
    try:
        spec = find_spec(point.module)
        if spec is None or spec.origin is None:
            return f"(broken: there is no module {point.module})"
        return (ast.get_docstring(ast.parse(Path(spec.origin).read_bytes())) or "").partition("\n")[0]
    except Exception as error:  # a stranger's broken package must not hide the others
        return f"(broken: {error})"


def canonical(name: str) -> str:
    """The name under which a recipe is found again from any working directory."""
    place, member = _split(name)
    return ":".join(filter(None, [str(Path(place).expanduser().absolute()), member])) if file_of(name) else name


def file_of(name: str) -> Path | None:
    place, _ = _split(name)
    return Path(place) if place.endswith(".py") else None


def name_of(recipe: type["Recipe"]) -> str:
    """For a class that Python code hands us. Its file finds it again; a notebook's is found where it is defined."""
    file = getattr(sys.modules.get(recipe.__module__), "__file__", None)
    is_loose = file is not None and "." not in recipe.__module__
    name = canonical(f"{file if is_loose else recipe.__module__}:{recipe.__name__}")
    _handed[name] = recipe
    return name


def find_recipe(name: str) -> type["Recipe"]:
    if name in _handed:
        return _handed[name]
    points, (place, member) = installed(), _split(name)
    if name in points:
        found = _load(points[name])
    else:
        found = import_file(Path(place)) if file_of(name) else _import_module(place, points)
    return _recipe_in(found, place, member) if isinstance(found, ModuleType) else found


def _split(name: str) -> tuple[str, str]:
    """A file or a module, and the class that follows its colon, if any."""
    place, _, member = name.rpartition(":")
    return (place, member) if place and member.isidentifier() else (name, "")


def _load(point: EntryPoint) -> Any:
    try:
        return point.load()
    except ModuleNotFoundError as error:
        fix = (
            f"In the project's folder, run: pip install '.[{','.join(point.extras)}]'"
            if point.extras
            else "Install it."
        )
        raise UserError(f"The recipe {point.name} needs the package {error.name}. {fix}") from None


def _import_module(name: str, points: dict[str, EntryPoint]) -> ModuleType:
    unknown = UserError(f"Unknown recipe '{name}'. {nearest(name, points)} A file.py or a module also works.")
    if not all(part.isidentifier() for part in name.split(".")):
        raise unknown
    sys.path.append(str(Path.cwd()))  # as under `python -m launcher`
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise unknown from None
        raise


def _recipe_in(module: ModuleType, name: str, member: str) -> type["Recipe"]:
    from .recipe import Recipe

    if member and not hasattr(module, member):
        fix = "Define it first, or move it to a file and add recipe=FILE.py." if name == "__main__" else ""
        raise UserError(f"{name} has no class {member}. {fix}".strip())
    items = [getattr(module, member)] if member else vars(module).values()
    classes = [item for item in items if isinstance(item, type) and issubclass(item, Recipe)]
    leaves = {item for item in classes if not any(other is not item and issubclass(other, item) for other in classes)}
    leaves.discard(Recipe)
    if len(leaves) != 1:
        found = ", ".join(sorted(item.__name__ for item in leaves)) or "none"
        fix = f" Choose one with {name}:CLASS." if leaves else ""
        raise UserError(f"{name} must define one subclass of launcher.Recipe, and has {found}.{fix}")
    if missing := sorted((recipe := leaves.pop()).__abstractmethods__):
        raise UserError(f"{recipe.__name__} in {name} must define {' and '.join(missing)}.")
    return recipe
