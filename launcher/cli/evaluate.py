import sys
from contextlib import redirect_stdout
from typing import Annotated, Literal

import typer

from ..console import table
from .arguments import AsJson, Checkpoint, RunAndOverrides, split_run


def evaluate(
    arguments: RunAndOverrides = None,
    split: Annotated[Literal["val", "test"], typer.Option(help="Which held-out data to score.")] = "val",
    checkpoint: Checkpoint = "best",
    as_json: AsJson = False,
) -> None:
    """Score a run on held-out data.

    Example: launcher eval runs/first --split test --json
    """
    from .. import inference, processes
    from ..run_folder import strict_json

    run, overrides = split_run(arguments)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        metrics = inference.load(run, checkpoint, overrides).evaluate(split)
    if processes.rank() == 0:
        print(strict_json(metrics) if as_json else table(metrics))
