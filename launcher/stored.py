"""Opens the config of an existing run, with the user's changes."""

from collections.abc import Sequence
from typing import Any

from .config import Config
from .config_loader import Layer, differences, merge, read_layer
from .errors import UserError
from .lookup import canonical, file_of, find_recipe
from .recipe import Recipe
from .run_folder import RunFolder


def reopen(folder: RunFolder, overrides: Sequence[Layer]) -> Recipe[Config]:
    stored = read_layer(folder.config_file)
    # `recipe=` among the overrides finds a recipe file that has moved.
    names = [values["recipe"] for _, values in (stored, *overrides) if "recipe" in values]
    if not names:
        raise UserError(f"{folder.config_file} names no recipe, so {folder.path} is not a run folder.")
    name, file = names[-1], file_of(names[-1])
    if file and len(names) == 1 and folder.is_export() and (copy := folder.path / file.name).exists():
        name = str(copy) + name.removeprefix(str(file))
    recipe_class = find_recipe(name := canonical(name))
    config = merge(recipe_class.config_class, [stored, *overrides])
    config.recipe = name
    return recipe_class(config)


def changed_keys(folder: RunFolder, config: Config) -> dict[str, tuple[Any, Any]]:
    """The stored and the new value of each key that differs."""
    changes = differences(merge(type(config), [read_layer(folder.config_file)]), config)
    changes.pop("train.stop_at", None)
    return changes
