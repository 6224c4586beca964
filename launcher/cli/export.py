from pathlib import Path
from typing import Annotated

import typer

from .arguments import Checkpoint, RunAndOverrides, split_run


def export(
    arguments: RunAndOverrides = None,
    output: Annotated[Path | None, typer.Option(help="A new folder. Left out, exports/RUN-STEP.")] = None,
    checkpoint: Checkpoint = "best",
) -> None:
    """Write a model as one small folder that `sample`, `eval` and `init.source` accept.

    Example: launcher export runs/first --output model
    """
    from .. import inference, processes
    from ..console import log
    from ..export import export

    run, overrides = split_run(arguments)
    trained = inference.load(run, checkpoint, overrides)
    path = output or Path("exports", f"{trained.folder.path.resolve().name}-{trained.step}")
    processes.on_main(lambda: export(trained, path))
    log.info(f"Wrote {path}")
