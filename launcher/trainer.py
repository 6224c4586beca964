"""One call's work on a run: opens the data, builds the state, runs the loop and tells the user how it went."""

import inspect
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator

from . import processes, slurm
from .batches import Batches, chosen, training_indices
from .checkpoints import Files
from .config import Config
from .console import copied_to, log, table
from .contract import call
from .errors import UserError
from .evaluation import doubt_goal, evaluate, evaluation_sets, watched_key
from .loop import Loop
from .randomness import seed_globals
from .recipe import Recipe
from .recorder import Recorder
from .run_folder import STATUS, RunFolder, environment
from .state import State, stored_values
from .stopping import OUT_OF_TIME, Stopper

Changes = Mapping[str, tuple[Any, Any]]


class Origin(NamedTuple):
    """What a resumed run goes on from."""

    files: Files | None  # of its checkpoint, if it has one
    changes: Changes
    fingerprint: Mapping[str, str]


class Trainer:
    def __init__(
        self,
        recipe: Recipe[Config],
        accelerator: Accelerator,
        started: float | None = None,
        origin: Origin | None = None,
    ) -> None:
        """Opens the data and builds the state, which is where the remaining mistakes show."""
        self.recipe, self.config, self.accelerator = recipe, recipe.config, accelerator
        config, (files, self.changes, fingerprint) = recipe.config, origin or Origin(None, {}, {})
        self.stopper = Stopper(config.train.max_seconds(), processes.on_main(slurm.job_end), started or time.time())
        stored = stored_values(files) if files else {}
        # Sums round differently on another number of threads, and launchers disagree on the default.
        inherited = stored["threads"] if stored.get("processes") == processes.world_size() else None
        processes.set_threads(config.train.threads or inherited or torch.get_num_threads())
        seed_globals(accelerator.device, config.seed, "data")  # for a plain script's `randn` or `random_split`
        self.items = call(recipe.training_set)
        self.indices = training_indices(self.items, config.train)
        size = "made as needed" if self.items is None else f"{len(self.items):,}"
        self.fingerprint = {**recipe.fingerprint(), "the number of training examples": size}
        if fingerprint:
            _refuse_other_data(fingerprint, self.fingerprint, self.changes)
        self.validation = evaluation_sets(recipe, "val", True, accelerator.device) if config.eval.every else {}
        self.state = State(recipe, accelerator, files, list(self.changes))
        if self.validation and config.eval.probe:
            probed = evaluate(recipe, self.state.evaluated_model(), "val", self.validation, accelerator.device, most=1)
            doubt_goal(config.eval, watched_key(config.eval, probed))

    def batches(self) -> Batches:
        place = (self.state.progress.step, self.state.progress.position, processes.rank(), processes.world_size())
        return Batches(self.recipe, self.items, *place)

    def environment(self) -> dict[str, Any]:
        file = getattr(inspect.getmodule(type(self.recipe)), "__file__", None)  # a notebook has none
        return environment(Path(file).parent if file else Path(), processes.world_size())

    def run(self, folder: RunFolder) -> int:
        status, is_main = 1, processes.rank() == 0
        with ExitStack() as stack:
            stack.enter_context(self.stopper.listening())
            if is_main:
                stack.enter_context(copied_to(folder.log_file))
                folder.write(STATUS, {"state": "running"})  # once the lock is gone, this reads as failed
            self._introduce(folder)
            recorder = Recorder(self.state, folder)
            stack.callback(lambda: recorder.close(status))
            loop = Loop(self.state, self.batches(), self.validation, self.accelerator, self.stopper, recorder)
            status = loop.run()
            # All wait for it: a launcher ends all processes once one exits, so none may before the save.
            processes.on_main(lambda: folder.write(STATUS, {"state": "done" if loop.is_finished() else "stopped"}))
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
            "training examples": "made as needed"
            if self.items is None and not config.train.examples
            else f"{len(self.indices):,}",
            **{
                f"val/{name} examples": f"{len(chosen(len(examples), config.eval, name)):,}"
                for name, examples in self.validation.items()
            },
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
            log.info(f"Best at step {best.step}, by {best.goal}:\n{table(best.metrics)}")
        onward = ["eval", *(["sample"] if self.recipe.outputs else [])] if loop.is_finished() else ["resume"]
        log.info("Next:" + "".join(f"\n  {folder.command(name)}" for name in onward))


def _refuse_other_data(before: Mapping[str, str], now: Mapping[str, str], changes: Changes) -> None:
    if parts := [part for part in {**before, **now} if before.get(part) != now.get(part)]:
        keys = [key for key in changes if key.startswith("data.")]
        raise UserError(
            f"The data has changed since the run began: {', '.join(parts)}. "
            f"{'Undo the change to ' + ', '.join(keys) if keys else 'Restore it'}, or train a new run."
        )
