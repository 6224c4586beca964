"""What several commands share."""

from pathlib import Path
from typing import Annotated

import typer

RecipeName = Annotated[str, typer.Option(help="A name from `launcher recipes`, a file.py or a package.module.")]
Configs = Annotated[
    list[str] | None, typer.Option(metavar="PRESET|FILE", help="A preset, or YAML files to merge over one.")
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[key=value]...", help="Changes to the config.", show_default=False)
]
RunAndOverrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[RUN] [key=value]...",
        help="A run folder (the newest under runs/ if left out), then changes to its config.",
        show_default=False,
    ),
]
Checkpoint = Annotated[str, typer.Option(metavar="best|last|STEP", help="Whose weights to use.")]


def split_run(arguments: list[str] | None) -> tuple[Path | None, list[str]]:
    """A folder's name may hold a `=` too, as in `runs/lr=0.1`."""
    first, *rest = arguments or [""]
    if first and ("=" not in first or "/" in first.partition("=")[0] or Path(first).is_dir()):
        return Path(first), rest
    return None, arguments or []
