import json
from pathlib import Path
from typing import Annotated

import typer

from ..console import columns
from ..errors import UserError
from ..files import writing_beside
from .arguments import AsJson, complete_run

PICTURES = (".png", ".svg", ".pdf")


def compare(
    runs: Annotated[
        list[Path], typer.Argument(help="Runs, or folders of runs such as a sweep's.", autocompletion=complete_run)
    ],
    output: Annotated[Path, typer.Option(help="The picture of their curves.")] = Path("compare.png"),
    as_json: AsJson = False,
) -> None:
    """Show where runs differ, and draw their curves together.

    Validation metrics are those of each run's best step, and training metrics its last.

    Example: launcher compare runs/first runs/second
    """
    from .. import overview
    from ..curves import draw_curves
    from ..run_folder import RunFolder

    if output.suffix.lower() not in PICTURES:
        raise UserError(f"--output {output} must end in {', '.join(PICTURES)}.")
    folders = [folder for path in runs for folder in RunFolder.under(path) or [RunFolder.find(path)]]
    compared = overview.compare(folders)
    watched = [run["metric"] for run in compared.values() if run["metric"]]
    output.parent.mkdir(parents=True, exist_ok=True)
    with writing_beside(output) as aside:
        draw_curves({str(folder.path): folder.rows() for folder in folders}, watched).savefig(aside)
    if as_json:
        print(json.dumps(compared))
        return
    cells = {
        name: {key: str(value) for key, value in run["config"].items()}
        | {key: run[key] for key in ("state", "step", "best_step")}
        | run["metrics"]
        for name, run in compared.items()
    }
    keys = dict.fromkeys(key for run in cells.values() for key in run)
    print(columns([{"": key} | {name: run.get(key) for name, run in cells.items()} for key in keys]))
    print(f"Wrote {output}")
