"""One call's work on a run: opens the data, builds the state, runs the loop and tells the user how it went."""

import inspect
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from . import processes, slurm
from .batches import Batches
from .checkpoints import Files
from .config import Config
from .console import copied_to, log, table
from .errors import UserError
from .evaluation import evaluate, watched_key
from .loop import Loop
from .recipe import Recipe
from .recorder import Recorder
from .run_folder import RunFolder, environment
from .state import State, stored_values
from .stopping import OUT_OF_TIME, Stopper

Changes = Mapping[str, tuple[Any, Any]]


class Trainer:
    def __init__(self, recipe: Recipe[Config], started: float | None) -> None:
        self.recipe, self.config = recipe, recipe.config
        self.accelerator = processes.start(self.config.train)
        job_end = processes.on_main(slurm.job_end)
        self.stopper = Stopper(self.config.train.max_seconds(), job_end, started or time.time())
        self.config.train.precision = processes.precision_of(self.accelerator)

    def prepare(self, files: Files | None, changes: Changes, fingerprint: Mapping[str, str] | None = None) -> None:
        """Opens the data and builds the state, which is where the remaining mistakes show."""
        recipe, config, self.changes = self.recipe, self.config, changes
        stored = stored_values(files) if files else {}
        # Sums round differently on another number of threads, and launchers disagree on the default.
        inherited = stored["threads"] if stored.get("processes") == processes.world_size() else None
        processes.set_threads(config.train.threads or inherited or torch.get_num_threads())
        self.items = recipe.training_set()
        if self.items is not None and not len(self.items):
            raise UserError("The training set is empty.")
        self.size = "made as needed" if self.items is None else f"{len(self.items):,}"
        self.fingerprint = {**recipe.fingerprint(), "the number of training examples": self.size}
        if fingerprint:
            _refuse_other_data(fingerprint, self.fingerprint, changes)
        self.validation = recipe.evaluation_sets("val", quick=True) if config.eval.every else {}
        self.state = State(recipe, self.accelerator, files, list(changes))
        if self.validation and config.eval.probe:
            samples = {name: [examples[0]] if len(examples) else [] for name, examples in self.validation.items()}
            probed = evaluate(recipe, self.state.evaluated_model(), "val", samples, self.accelerator.device)
            watched_key(config.eval, probed)

    def environment(self) -> dict[str, Any]:
        return environment(Path(inspect.getfile(type(self.recipe))), processes.world_size())

    def run(self, folder: RunFolder) -> int:
        progress, status = self.state.progress, 1
        with ExitStack() as stack:
            stack.enter_context(self.stopper.listening())
            if processes.rank() == 0:
                stack.enter_context(copied_to(folder.log_file))
            self._introduce(folder)
            recorder = Recorder(self.state, folder)
            stack.callback(lambda: recorder.close(status))
            place = (progress.step, progress.position, processes.rank(), processes.world_size())
            batches = Batches(self.recipe, self.items, *place)
            loop = Loop(self.state, batches, self.validation, self.accelerator, self.stopper, recorder)
            status = loop.run()
            processes.gather(None)  # a launcher ends all processes once one exits, so none does before the save
            self._conclude(folder, loop, status)
        return status

    def _introduce(self, folder: RunFolder) -> None:
        config, step = self.config, self.state.progress.step
        parameters = sum(parameter.numel() for parameter in self.state.model.parameters())
        trained = sum(parameter.numel() for parameter in self.state.optimizers.names)
        world, threads = processes.world_size(), torch.get_num_threads()
        rows = {
            "recipe": config.recipe,
            "device": f"{self.accelerator.device.type} (processes: {world}, threads each: {threads})",
            **({"sharding": f"FSDP over {world} processes"} if self.state.is_sharded else {}),
            "precision": config.train.precision,
            "parameters": f"{parameters:,}" + (f", of which {trained:,} are trained" if trained < parameters else ""),
            "training examples": self.size,
            **{f"val/{name} examples": f"{len(examples):,}" for name, examples in self.validation.items()},
            "steps": f"{config.train.steps:,} with batches of {config.train.batch_size}",
            **{f"changed {key}": f"{old} to {new}" for key, (old, new) in self.changes.items()},
            "run folder": folder.path,
        }
        log.info(f"{f'Resuming after step {step}' if step else 'Training'}\n{table(rows)}")

    def _conclude(self, folder: RunFolder, loop: Loop, status: int) -> None:
        step, best = self.state.progress.step, self.state.progress.best
        if loop.is_out_of_patience():
            log.info(f"Stopped early at step {step}: no new best in {best.evaluations_since} evaluations.")
        elif loop.is_finished():
            log.info(f"Finished at step {step}. To train further: {folder.command('resume')} train.steps=N")
        else:
            cause = {0: "train.stop_at", OUT_OF_TIME: "the time limit"}.get(status, f"signal {status - 128}")
            log.info(f"Stopped by {cause}, and saved step {step}.")
        if best.step:
            log.info(f"Best at step {best.step}:\n{table(best.metrics)}")
        onward = ["eval", *(["sample"] if self.recipe.outputs else [])] if loop.is_finished() else ["resume"]
        log.info("Next:" + "".join(f"\n  {folder.command(name)}" for name in onward))


def _refuse_other_data(before: Mapping[str, str], now: Mapping[str, str], changes: Changes) -> None:
    if parts := [part for part in {**before, **now} if before.get(part) != now.get(part)]:
        keys = [key for key in changes if key.startswith("data.")]
        raise UserError(
            f"The data has changed since the run began: {', '.join(parts)}. "
            f"{'Undo the change to ' + ', '.join(keys) if keys else 'Restore it'}, or train a new run."
        )
