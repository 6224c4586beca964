"""`eval` and `sample`: use a run's weights. Neither writes to what training reads, so both work while it trains."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from . import checkpoints, processes, weights
from .config import Config
from .config_loader import override_layers
from .console import log
from .contract import call, place_of
from .errors import UserError
from .evaluation import evaluate, evaluation_sets, watching
from .files import writing_beside
from .randomness import seed_globals
from .recipe import Recipe
from .run_folder import RunFolder
from .state import build_model, stored_values
from .stored import changed_keys, reopen
from .weights import EMA, MODEL, RECIPE

# A run may have been trained on another machine, and is always used in fp32.
ANYWHERE = ["train.device=auto", "train.precision=fp32", "train.tf32=false"]


@dataclass
class Trained:
    folder: RunFolder
    recipe: Recipe[Any]
    model: nn.Module
    device: torch.device
    step: int

    def evaluate(self, split: Literal["val", "test"] = "val") -> dict[str, float]:
        """Metrics by `SPLIT/SET/METRIC`."""
        if split not in ("val", "test"):
            raise UserError(f"The split is '{split}'. Choose val or test.")
        if not (sets := evaluation_sets(self.recipe, split, False, self.device)):
            raise UserError(f"The recipe {self.recipe.config.recipe} has no {split} set for this data.")
        metrics = evaluate(self.recipe, self.model, split, sets, self.device)
        by_set = {key.partition("/")[2]: value for key, value in metrics.items()}
        for name, figure in call(self.recipe.charts, by_set).items() if processes.rank() == 0 else ():
            try:
                log.info(f"Wrote {self.folder.draw(f'pictures/{split}_{name}', figure)}")
            except OSError as error:  # the run may be somebody else's
                log.warning(f"The chart {name} was not written: {error}")
        return metrics

    def sample(self, input: str | Path | None = None, output: str | Path | None = None) -> Path:
        """Returns the file that it wrote."""
        recipe, source = self.recipe, None if input is None else Path(input).expanduser()
        if not recipe.outputs:
            raise UserError(f"The recipe {recipe.config.recipe} does not sample: it declares no `outputs`.")
        path = Path(output or self.folder.path / "samples" / f"sample{recipe.outputs[0]}").expanduser()
        _check_paths(recipe, source, path)
        path.parent.mkdir(parents=True, exist_ok=True)
        seed_globals(self.device, recipe.config.seed, "sample")
        # Every process samples, so that the recipe can `share` the work, and only the first's files are kept.
        with watching(self.model), (_discarding if processes.rank() else writing_beside)(path) as aside:
            recipe.sample(self.model, source, aside)
            if processes.rank() == 0 and not aside.exists():
                raise UserError(f"{place_of(recipe.sample)} must write the file `output`, and did not.")
        log.info(f"Wrote {path}")
        return path


def load(run: Path | None, checkpoint: str = "best", overrides: Sequence[str] = ()) -> Trained:
    folder = RunFolder.find(run)
    recipe = reopen(folder, override_layers([*ANYWHERE, *overrides]))
    device = processes.start(recipe.config.train).device
    processes.set_threads(recipe.config.train.threads or torch.get_num_threads())
    files = processes.on_main(lambda: _read(folder, checkpoint))
    values = stored_values(files)
    recipe.facts = values["facts"]
    model = build_model(recipe, device)
    is_averaged = recipe.config.ema.enabled and EMA in files
    suspects = [key for key in changed_keys(folder, recipe.config) if not key.startswith("train.")]
    weights.load_stored(model, weights.from_files(files, EMA if is_averaged else MODEL), suspects)
    if recipe.state_is_exported or not folder.is_export():
        recipe.load_state_dict(weights.from_files(files, RECIPE))
    step, last = values["progress"]["step"], max(folder.checkpoints.steps(), default=0)
    kind = "exported" if folder.is_export() else "EMA" if is_averaged else "live"
    log.info(f"Loaded the {kind} weights of step {step}" + f" (--checkpoint last has step {last})" * (step < last))
    return Trained(folder, recipe, model.eval(), device, step)


def _read(folder: RunFolder, checkpoint: str) -> checkpoints.Files:
    if not folder.is_export():
        return folder.checkpoints.read_chosen(checkpoint, (MODEL, EMA, RECIPE, checkpoints.STATE))
    step = checkpoints.read_manifest(folder.path)["step"]
    if checkpoint.lower() not in ("best", "last", str(step)):
        raise UserError(f"{folder.path} is an export of step {step}, and holds no other checkpoint.")
    return checkpoints.read(folder.path)


def _check_paths(recipe: Recipe[Config], source: Path | None, output: Path) -> None:
    if output.suffix.lower() not in recipe.outputs or output.is_dir():
        raise UserError(f"--output {output} must be a file that ends in {', '.join(recipe.outputs)}.")
    if source is not None and not source.exists():
        raise UserError(f"--input {source} does not exist.")
    inputs = [Path(path) for path in (source, recipe.config.data.path) if path and Path(path).exists()]
    if output.exists() and any(map(output.samefile, inputs)):
        raise UserError(f"--output {output} would overwrite the input. Choose another name.")


@contextmanager
def _discarding(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch, path.name)
