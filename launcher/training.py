"""`train` and `resume`: check everything, and only then touch the run folder and enter the loop."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from accelerate import Accelerator

from . import processes
from .checkpoints import read
from .config import Config
from .config_loader import choose_layers, merge, override_layers, to_yaml
from .console import log
from .errors import UserError
from .files import write_text
from .lookup import canonical, find_recipe
from .recipe import Recipe
from .recorder import SAVED
from .run_folder import RunFolder
from .stored import changed_keys, reopen
from .trainer import Origin, Trainer


class Ending(NamedTuple):
    folder: RunFolder
    status: int  # to exit with


def configure(name: str, configs: Sequence[str], overrides: Sequence[str], preset: str = "default") -> Recipe[Config]:
    recipe_class = find_recipe(name := canonical(name))
    if not issubclass(recipe_class.config_class, Config):
        raise UserError(f"{recipe_class.config_class.__name__} must extend launcher.Config.")
    layers = [*choose_layers(configs, recipe_class.presets, preset), *override_layers(overrides)]
    config = replace(merge(recipe_class.config_class, layers), recipe=name)
    _require_data(config)
    return recipe_class(config)


def train(
    recipe: Recipe[Config], run_dir: Path | None = None, or_resume: bool = False, started: float | None = None
) -> Ending:
    """Starts a run. A time limit counts from `started`."""
    accelerator = processes.start(recipe.config.train)
    if run_dir and or_resume and processes.on_main(RunFolder(run_dir).config_file.exists):
        return _continue(recipe, accelerator, RunFolder(run_dir), False, started)

    def refuse_if_taken() -> None:
        if run_dir and (folder := RunFolder(run_dir)).is_taken():
            raise UserError(f"{run_dir} holds a run. Continue it with `{folder.command('resume')}`, or choose another.")
        if run_dir and run_dir.is_file():
            raise UserError(f"--run-dir {run_dir} is a file. Choose a folder.")

    processes.on_main(refuse_if_taken)
    trainer = Trainer(recipe, accelerator, started)
    with ExitStack() as held:

        def create() -> RunFolder:
            folder = RunFolder(run_dir) if run_dir else RunFolder.create_under_runs(recipe.config.recipe)
            held.enter_context(folder.as_only_writer())
            refuse_if_taken()
            folder.write("environment.json", trainer.environment())
            folder.write("data.json", trainer.fingerprint)
            _write_config(folder, recipe.config)  # last, because this file makes the folder a run
            return folder

        folder = processes.on_main(create)
        return Ending(folder, trainer.run(folder))


def resume(
    run: Path | None, overrides: Sequence[str] = (), reset_optimizer: bool = False, started: float | None = None
) -> Ending:
    """Continues a run from its newest whole checkpoint."""
    folder = RunFolder.find(run)
    recipe = reopen(folder, override_layers(overrides))
    _require_data(recipe.config)
    return _continue(recipe, processes.start(recipe.config.train), folder, reset_optimizer, started)


def _continue(
    recipe: Recipe[Config], accelerator: Accelerator, folder: RunFolder, reset_optimizer: bool, started: float | None
) -> Ending:
    if folder.is_export():
        raise UserError(
            f"{folder.path} is an export, which has no optimizer. Train a new run with init.source={folder.path}"
        )
    changes = changed_keys(folder, recipe.config)
    if fixed := [key for key in changes if key.startswith(("init.source", "init.parts"))]:
        raise UserError(f"{fixed[0]} gives the weights before step 1, so it cannot change now. Train a new run.")
    with ExitStack() as held:
        processes.on_main(lambda: held.enter_context(folder.as_only_writer()))
        step, damaged = processes.on_main(lambda: _choose_checkpoint(folder))
        for key, last in (("steps", recipe.config.train.steps), ("stop_at", recipe.config.train.stop_at)):
            if last is not None and last < step:
                raise UserError(f"train.{key} is {last}, and the run is already at step {step}. Choose a later one.")
        files = read(folder.checkpoints.path(step)) if step else None
        trainer = Trainer(recipe, accelerator, started, Origin(files, changes, folder.read("data.json")))
        del files
        if reset_optimizer:
            trainer.state.optimizers.load_state_dict({})

        def rewind() -> None:
            for damaged_step in damaged:
                folder.checkpoints.set_aside(damaged_step)
            folder.checkpoints.prune(recipe.config.checkpoint)
            folder.drop_metrics_after(step if trainer.state.progress.is_reported else step - 1)
            changed = {key: {"from": old, "to": new} for key, (old, new) in changes.items()}
            record = {"step": step, "changed": changed, "reset_optimizer": reset_optimizer, **trainer.environment()}
            folder.append("resumes.jsonl", record)
            _write_config(folder, recipe.config)

        processes.on_main(rewind)
        return Ending(folder, trainer.run(folder))


def _require_data(config: Config) -> None:
    if config.data.path is not None and not Path(config.data.path).exists():
        raise UserError(f"data.path: {config.data.path} does not exist.")


def _write_config(folder: RunFolder, config: Config) -> None:
    write_text(folder.config_file, to_yaml(replace(config, train=replace(config.train, stop_at=None))))


def _choose_checkpoint(folder: RunFolder) -> tuple[int, list[int]]:
    """The step to go on from, 0 for the start, and the steps of the damaged checkpoints after it."""
    step, damaged = folder.checkpoints.newest_whole()
    last_saved = folder.read(SAVED).get("step", 0)
    if not step and (damaged or last_saved):
        raise UserError(f"{folder.path} has no whole checkpoint left. Restore one from a backup, or train a new run.")
    if step < last_saved and last_saved not in damaged:
        log.warning(f"The checkpoint of step {last_saved} is gone, so the run goes on from step {step}.")
    return step, damaged
