"""Finds a recipe by its name, its file or its module."""

import ast
import sys
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from .errors import UserError, nearest

if TYPE_CHECKING:
    from .recipe import Recipe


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
    return str(Path(name).expanduser().absolute()) if name.endswith(".py") else name


def find_recipe(name: str) -> type["Recipe"]:
    points = installed()
    if name in points:
        point = points[name]
        try:
            found = point.load()
        except ModuleNotFoundError as error:
            if not point.extras:
                raise
            raise UserError(
                f"The recipe {name} needs the package {error.name}. "
                f"In the project's folder, run: pip install '.[{','.join(point.extras)}]'"
            ) from None
    elif name.endswith(".py"):
        found = _import_file(Path(name))
    else:
        found = _import_module(name, points)
    return _recipe_in(found, name) if isinstance(found, ModuleType) else found


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"The recipe file {path} does not exist.")
    # Its own name might be that of a module in use, such as `random`.
    spec = spec_from_file_location(f"launcher_recipe_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.append(str(path.parent))  # for the files that it imports from beside itself
    spec.loader.exec_module(module)
    return module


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


def _recipe_in(module: ModuleType, name: str) -> type["Recipe"]:
    from .recipe import Recipe

    classes = [item for item in vars(module).values() if isinstance(item, type) and issubclass(item, Recipe)]
    leaves = {item for item in classes if not any(other is not item and issubclass(other, item) for other in classes)}
    leaves.discard(Recipe)
    if len(leaves) != 1:
        found = ", ".join(sorted(item.__name__ for item in leaves)) or "none"
        raise UserError(f"{name} must define one subclass of launcher.Recipe, and has {found}.")
    return leaves.pop()
