from pathlib import Path
from typing import Annotated

import typer

from .arguments import Checkpoint, RunAndOverrides, split_run


def sample(
    arguments: RunAndOverrides = None,
    source: Annotated[Path | None, typer.Option("--input", help="Your file. Left out, held-out data.")] = None,
    output: Annotated[
        Path | None, typer.Option(help="Its suffix chooses the format. Left out, a file in the run's samples/.")
    ] = None,
    checkpoint: Checkpoint = "best",
) -> None:
    """Use a trained model.

    Example: launcher sample runs/first --input frame.vtu --output rollout.gif sample.steps=100
    """
    from .. import inference

    run, overrides = split_run(arguments)
    inference.load(run, checkpoint, overrides).sample(source, output)
