"""Imports a recipe's file, and keeps track of the modules that it imports from beside itself."""

import sys
import sysconfig
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from .errors import UserError

_importing: set[Path] = set()
_before: dict[Path, set[str]] = {}  # the last recipe's folder, and the modules that were there before it


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"The recipe file {path} does not exist. If a run's has moved, add recipe=PATH.")
    main = sys.modules["__main__"]
    if Path(getattr(main, "__file__", "")).absolute() == path:
        return main  # the script that is calling us, which must not run twice
    if path in _importing:
        raise UserError(f'{path} trains itself when it is imported. Put that call under `if __name__ == "__main__":`.')
    _enter(path.parent)
    # Its own name might be that of a module in use, such as `random`.
    spec = spec_from_file_location(f"launcher_recipe_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    _importing.add(path)
    try:
        spec.loader.exec_module(module)
    finally:
        _importing.remove(path)
    return module


def modules_in(folder: Path) -> dict[str, Path]:
    """The files of those that were found there since its recipe was imported."""
    found = {}
    for name in sys.modules.keys() - _before.get(folder, sys.modules.keys()):
        file, top = Path(vars(sys.modules[name]).get("__file__") or ""), name.partition(".")[0]
        if top != __package__ and (file == folder / f"{top}.py" or file.is_relative_to(folder / top)):
            found[name] = file
    return found


def _enter(folder: Path) -> None:
    """Two recipes may each have a `model.py` beside them, so the earlier one's modules are forgotten."""
    for earlier in _before.keys() - {folder}:
        for name in modules_in(earlier):
            del sys.modules[name]
        if str(earlier) in sys.path:
            sys.path.remove(str(earlier))
        del _before[earlier]
    if folder not in _before:
        _before[folder] = set(sys.modules)
        # The user's `datasets.py` wins over a package of that name, but nothing hides the standard library.
        packages = sysconfig.get_path("purelib")
        sys.path.insert(sys.path.index(packages) if packages in sys.path else len(sys.path), str(folder))
