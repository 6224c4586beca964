import time
from typing import Annotated

import typer

from .arguments import RunAndOverrides, split_run


def resume(
    arguments: RunAndOverrides = None,
    reset_optimizer: Annotated[bool, typer.Option("--reset-optimizer", help="Forget the optimizer's moments.")] = False,
) -> None:
    """Continue a run exactly, or extend it.

    Example: launcher resume runs/first train.steps=20000
    """
    started = time.time()
    from .. import training

    raise typer.Exit(training.resume(*split_run(arguments), reset_optimizer, started).status)
