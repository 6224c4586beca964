import re
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from ..errors import UserError


def new(name: Annotated[Path, typer.Argument(help="The file to write, with or without .py.")]) -> None:
    """Write a small working recipe to start your own from.

    Example: launcher new mine
    """
    path = Path(f"{str(name).removesuffix('.py')}.py")
    if path.exists():
        raise UserError(f"{path} exists. Choose another name.")
    title = "".join(map(str.capitalize, re.findall(r"[^\W_]+", path.stem)))
    text = files("launcher").joinpath("template.py").read_text(encoding="utf-8")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text.replace("Mine", title if title.isidentifier() else "Mine"), encoding="utf-8")
    print(
        f"Wrote {path}. Next:",
        *(f"launcher {one} --recipe {shlex.quote(str(path))}" for one in ("train", "check")),
        sep="\n  ",
    )
