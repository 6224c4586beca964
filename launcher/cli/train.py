import time
from pathlib import Path
from typing import Annotated

import typer

from ..errors import UserError
from .arguments import Configs, Overrides, RecipeName


def train(
    recipe: RecipeName,
    overrides: Overrides = None,
    config: Configs = None,
    run_dir: Annotated[Path | None, typer.Option(help="The run's folder. Left out, a new one under runs/.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the resolved config and stop.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="If --run-dir holds a run, continue it.")] = False,
) -> None:
    """Start a run.

    Example: launcher train --recipe meshgraphnet --config tiny train.steps=100
    """
    started = time.time()
    if resume and run_dir is None:
        raise UserError("--resume needs --run-dir, to know which run to start or continue.")
    from .. import training
    from ..config_loader import to_yaml

    configured = training.configure(recipe, config or [], overrides or [])
    if dry_run:
        print(to_yaml(configured.config), end="")
    else:
        raise typer.Exit(training.train(configured, run_dir, resume, started).status)
