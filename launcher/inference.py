"""`eval` and `sample`: use a run's weights. Neither writes to what training reads, so both work while it trains."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from . import processes, weights
from .config import Config
from .config_loader import override_layers
from .console import log
from .errors import UserError
from .evaluation import evaluate, watching
from .files import writing_beside
from .randomness import seed_globals
from .recipe import Recipe
from .run_folder import RunFolder
from .state import STATE, build_model, stored_values
from .stored import changed_keys, reopen
from .weights import EMA, MODEL, RECIPE

# A run may have been trained on another machine, and is always used in fp32.
ANYWHERE = ["train.device=auto", "train.precision=fp32"]


class Trained(NamedTuple):
    folder: RunFolder
    recipe: Recipe[Config]
    model: nn.Module
    device: torch.device


def load(run: Path | None, checkpoint: str = "best", overrides: Sequence[str] = ()) -> Trained:
    folder = RunFolder.find(run)
    recipe = reopen(folder, override_layers([*ANYWHERE, *overrides]))
    device = processes.start(recipe.config.train).device
    processes.set_threads(recipe.config.train.threads or torch.get_num_threads())
    files = processes.on_main(lambda: folder.checkpoints.read_chosen(checkpoint, (MODEL, EMA, RECIPE, STATE)))
    values = stored_values(files)
    recipe.facts = values["facts"]
    model = build_model(recipe, device)
    is_averaged = recipe.config.ema.enabled and EMA in files
    suspects = [key for key in changed_keys(folder, recipe.config) if not key.startswith("train.")]
    weights.load_stored(model, weights.from_files(files, EMA if is_averaged else MODEL), suspects)
    recipe.load_state_dict(weights.from_files(files, RECIPE))
    step, last = values["progress"]["step"], max(folder.checkpoints.steps())
    remark = f" (--checkpoint last has step {last})" if step < last else ""
    log.info(f"Loaded the {'EMA' if is_averaged else 'live'} weights of step {step}{remark}")
    return Trained(folder, recipe, model.eval(), device)


def score(trained: Trained, split: str) -> dict[str, float]:
    folder, recipe, model, device = trained
    sets = recipe.evaluation_sets(split, quick=False)
    if not sets:
        raise UserError(f"The recipe {recipe.config.recipe} has no {split} set for this data.")
    metrics = evaluate(recipe, model, split, sets, device)
    if processes.rank() == 0:
        for name, figure in recipe.charts({key.partition("/")[2]: value for key, value in metrics.items()}).items():
            try:
                log.info(f"Wrote {folder.draw(f'{split}_{name}', figure)}")
            except OSError as error:  # the run may be somebody else's
                log.warning(f"The chart {name} was not written: {error}")
    return metrics


def sample(trained: Trained, source: Path | None, output: Path | None) -> Path:
    folder, recipe, model, device = trained
    if not recipe.outputs:
        raise UserError(f"The recipe {recipe.config.recipe} does not sample: it declares no `outputs`.")
    output = output or folder.path / "samples" / f"sample{recipe.outputs[0]}"
    if output.suffix.lower() not in recipe.outputs or output.is_dir():
        raise UserError(f"--output {output} must be a file that ends in {', '.join(recipe.outputs)}.")
    if source is not None and not source.exists():
        raise UserError(f"--input {source} does not exist.")
    inputs = [Path(path) for path in (source, recipe.config.data.path) if path and Path(path).exists()]
    if output.exists() and any(map(output.samefile, inputs)):
        raise UserError(f"--output {output} would overwrite the input. Choose another name.")
    output.parent.mkdir(parents=True, exist_ok=True)
    seed_globals(device, recipe.config.seed, "sample")
    with watching(model):
        # Every process samples, so that the recipe can `share` the work, and only the first's files are kept.
        if processes.rank() == 0:
            with writing_beside(output) as aside:
                recipe.sample(model, source, aside)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                recipe.sample(model, source, Path(scratch, output.name))
    log.info(f"Wrote {output}")
    return output
