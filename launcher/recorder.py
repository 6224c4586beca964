"""Writes down what the loop does: rows, pictures and checkpoints."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from torch import nn

from . import processes
from .checkpoints import Files
from .console import line, log
from .contract import call
from .evaluation import watching
from .files import remove_folder
from .run_folder import RunFolder
from .state import Best, State
from .trackers import start_trackers

SAVED = "last_saved.json"  # tells a run that has lost its checkpoints from one that never had any


class Recorder:
    """Every process has one, and only the first's writes, unless another has an error to save."""

    def __init__(self, state: State, folder: RunFolder) -> None:
        self.state, self.folder, self.config = state, folder, state.recipe.config
        self.is_main = processes.rank() == 0
        # A checkpoint from before its step's report is written again after it.
        self.saved_step = state.progress.step if state.progress.is_reported else None
        first_step = state.progress.step + state.progress.is_reported
        self.trackers = start_trackers(self.config, folder, first_step) if self.is_main else []
        self.background = ThreadPoolExecutor(1)
        self.pending: Future[None] | None = None

    def add_row(self, row: dict[str, float], best: Best, model_to_draw: nn.Module | None) -> None:
        pictures = {}
        if model_to_draw is not None:
            with watching(model_to_draw):
                figures = call(self.state.recipe.pictures, model_to_draw)
            pictures = {name: self.folder.draw(f"pictures/{name}", figure) for name, figure in figures.items()}
        self.folder.append(self.folder.metrics_file.name, row)
        for tracker in self.trackers:
            tracker.log(row, pictures)
        # The terminal gets the gist: of an evaluation, only the metric that picks the best.
        shown = ("train/loss", "train/lr", best.goal.partition(" ")[2])
        log.info(f"step {row['step']}/{self.config.train.steps}  {line({k: row[k] for k in shown if k in row})}")

    def save(self) -> None:
        step, best_step = self.state.progress.step, self.state.progress.best.step
        if step == self.saved_step:
            return
        self.saved_step = step
        if self.state.is_sharded:
            own = {name: data for name, data in self.state.to_files().items() if self.is_main or ".shard-" in name}
            self._write(self.folder.checkpoints.write_together, step, best_step, own)
        elif self.is_main:
            self.wait()
            write = self.folder.checkpoints.write
            self.pending = self.background.submit(self._write, write, step, best_step, self.state.to_files())
            if not self.config.checkpoint.background:
                self.wait()

    def save_after_error(self) -> bool:
        """Saves from whichever process failed: the others may be stuck waiting for it. Prunes nothing."""
        progress = self.state.progress
        if not self.state.is_whole or self.state.is_sharded or not progress.step:
            return False
        try:
            if progress.step not in self.folder.checkpoints.steps():
                self.folder.sync_metrics()
                self.folder.checkpoints.write(progress.step, progress.best.step, self.state.to_files())
        except (OSError, RuntimeError):
            return False  # a full disk or a lost GPU, which the first error tells of
        return True

    def wait(self) -> None:
        """Returns once the last save is on the disk, or raises what went wrong with it."""
        pending, self.pending = self.pending, None
        if pending:
            pending.result()

    def close(self, exit_status: int) -> None:
        self.background.shutdown()
        for tracker in self.trackers:
            tracker.close(exit_status)

    def _write(
        self, write: Callable[[int, int | None, Files], None], step: int, best_step: int | None, files: Files
    ) -> None:
        self.folder.sync_metrics()  # a resumed run does not write this step's rows again
        if self.is_main and self.folder.checkpoints.path(step).exists():
            remove_folder(self.folder.checkpoints.path(step))
        write(step, best_step, files)
        if self.is_main:
            self.folder.write(SAVED, {"step": step})
            for tracker in self.trackers:
                tracker.upload(self.folder.checkpoints.path(step), step, is_best=step == best_step)
            self.folder.checkpoints.prune(self.config.checkpoint)
