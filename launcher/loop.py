"""The training loop: step, report, save, until the end or a stop."""

import time
from collections.abc import Mapping
from contextlib import closing

from accelerate import Accelerator

from . import processes
from .batches import Batches
from .console import log, progress
from .errors import RunError
from .evaluation import evaluate, judge
from .recipe import Examples
from .recorder import Recorder
from .state import State
from .step import Stepper
from .stopping import OUT_OF_TIME, Stopper
from .sums import averages


class Loop:
    def __init__(
        self,
        state: State,
        batches: Batches,
        validation: Mapping[str, Examples],
        accelerator: Accelerator,
        stopper: Stopper,
        recorder: Recorder,
    ) -> None:
        self.state, self.batches, self.validation, self.recorder = state, batches, validation, recorder
        self.config, self.progress, self.device = state.recipe.config, state.progress, accelerator.device
        self.take_step = Stepper(state, accelerator, stopper)
        self.seconds_since_row, self.steps_since_row = 0.0, 0

    def run(self) -> int:
        """Returns the exit status."""
        try:
            if not self.progress.is_reported:
                self._report()
                self.recorder.save()
            status = self._train()
            self.recorder.save()
            self.recorder.wait()
        except Exception:
            self._salvage()
            raise
        return 0 if status == OUT_OF_TIME and self.is_finished() else status

    def is_finished(self) -> bool:
        return self.progress.step >= self.config.train.steps or self.is_out_of_patience()

    def is_out_of_patience(self) -> bool:
        patience = self.config.eval.patience
        return patience is not None and self.progress.best.evaluations_since >= patience

    def _train(self) -> int:
        settings, done = self.config.train, self.progress.step
        last = min(settings.steps, settings.stop_at or settings.steps)
        with closing(self.batches.stream(self.device)) as stream:
            for step in progress(range(done + 1, last + 1), "Training", settings.steps, done):
                if self.is_out_of_patience():
                    break
                started = time.perf_counter()
                try:
                    status, fault = self.take_step(next(stream))
                except Exception:
                    log.error(f"Step {step} failed, on {self._examples_of(step)}.")
                    raise
                self.seconds_since_row += time.perf_counter() - started
                self.steps_since_row += 1
                if fault:
                    log.warning(f"Skipped step {step}: {fault}.")
                self._report()
                if self.progress.best.step == step or _is_due(step, self.config.checkpoint.every):
                    self.recorder.save()
                if self.progress.skips_in_a_row >= settings.max_skips:
                    raise RunError(
                        f"Stopped after {self.progress.skips_in_a_row} skipped steps in a row (train.max_skips). "
                        f"At step {step} {fault}, on {self._examples_of(step)}. Check them, or lower optimizer.lr."
                    )
                if status:
                    return status
        return 0

    def _report(self) -> None:
        """Evaluates and logs the step just taken, if either is due."""
        config, step = self.config, self.progress.step
        is_last = step == config.train.steps
        model, metrics = None, {}
        if self.validation and (is_last or _is_due(step, config.eval.every)):
            model = self.state.evaluated_model()
            metrics = evaluate(self.state.recipe, model, "val", self.validation, self.device)
        is_logged = is_last or _is_due(step, config.log.every)
        row = {"step": step, **(self._training_row() if is_logged else {}), **metrics}
        best = judge(self.progress.best, config.eval, step, metrics) if metrics else self.progress.best
        if len(row) > 1:
            # All wait for it, or another process could save this step after an error, with its row never written.
            processes.on_main(lambda: self.recorder.add_row(row, best, model))
        # Only now, so that after an error above a resumed run can report this step again.
        self.progress.best, self.progress.is_reported = best, True
        if is_logged:
            self.progress.since_row, self.progress.skips_since_row = {}, 0
            self.seconds_since_row, self.steps_since_row = 0.0, 0

    def _training_row(self) -> dict[str, float]:
        return {
            **{f"train/{name}": mean for name, mean in averages(self.progress.since_row).items()},
            "train/lr": self.config.optimizer.lr * self.progress.share_of_peak,
            "train/skipped": self.progress.skips_since_row,
            "perf/step_seconds": self.seconds_since_row / max(self.steps_since_row, 1),
        }

    def _salvage(self) -> None:
        saved = f"step {self.progress.step}" if self.recorder.save_after_error() else "the last whole checkpoint"
        log.error(f"Once the cause is mended, `{self.recorder.folder.command('resume')}` goes on from {saved}.")

    def _examples_of(self, step: int) -> str:
        indices = self.batches.indices_at(self.batches.positions(step))
        return f"the training examples {', '.join(self.state.recipe.describe(index) for index in indices)}"


def _is_due(step: int, every: int) -> bool:
    return every > 0 and step % every == 0
