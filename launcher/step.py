"""One optimizer step, which every process takes or skips alike."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from torch import Tensor

from . import processes
from .batches import MicroBatch
from .devices import to_device, to_floats
from .randomness import Draws, seed_globals
from .recipe import defines
from .schedules import share_of_peak
from .sharding import whole
from .state import State
from .stopping import Stopper
from .sums import Sums, add, averages


class Share(NamedTuple):
    """What one process tells the others of a step."""

    sums: Sums
    results: list[Any]
    gradient_norm: float
    stop_request: int


class Outcome(NamedTuple):
    exit_status: int  # 0 unless some process asks to stop
    fault: str | None  # why the step was skipped


class Stepper:
    def __init__(self, state: State, accelerator: Accelerator, stopper: Stopper) -> None:
        self.state, self.accelerator, self.stopper = state, accelerator, stopper
        self.config = state.recipe.config
        self.forward = state.objective if state.is_sharded else accelerator.prepare(state.objective)
        self.has_hooks = defines(state.recipe, "update", "periodic")
        self.backward = accelerator.backward
        self.buffer_slots = [
            (module, name) for module in state.model.modules() for name, _ in module.named_buffers(recurse=False)
        ]

    def __call__(self, micro_batches: list[MicroBatch]) -> Outcome:
        state, progress = self.state, self.state.progress
        step = progress.step + 1
        # A forward pass may change buffers, such as batch statistics, and a step that is not taken must not.
        buffers = [getattr(module, name).clone() for module, name in self.buffer_slots]
        try:
            shares = processes.gather(self._gradient(step, micro_batches))
        except Exception:
            self._restore(buffers)
            raise
        sums = add(share.sums for share in shares)
        fault = self._fault(sums, shares[0].gradient_norm)

        state.is_whole = False
        if self.has_hooks:
            seed_globals(self.accelerator.device, self.config.seed, "after", step)  # alike on every process
        progress.share_of_peak = share_of_peak(self.config.schedule, step, self.config.train.steps, progress.plateau)
        if fault is None:
            self._apply(step, sums, shares)
            progress.skips_in_a_row = 0
        else:
            self._restore(buffers)
            progress.skips_in_a_row += 1
            progress.skips_since_row += 1
        if state.scaler:
            state.scaler.update()
        state.optimizers.zero_grad()
        state.recipe.periodic(state.model, step)
        progress.step, progress.is_reported = step, False
        progress.position += self.config.train.batch_size
        state.is_whole = True
        return Outcome(max(share.stop_request for share in shares), fault)

    def _gradient(self, step: int, micro_batches: list[MicroBatch]) -> Share:
        """Leaves the gradient of the whole batch's summed loss, divided by the number of processes."""
        accelerator, device, seed = self.accelerator, self.accelerator.device, self.config.seed
        losses = []
        for micro in micro_batches:
            seed_globals(device, seed, "step", micro.positions.start)
            draws = Draws(seed, "model", step, micro.positions, device)
            # Unsynchronised, a sharded model would have to keep its whole gradient.
            is_synced = micro is micro_batches[-1] or self.state.is_sharded
            with nullcontext() if is_synced else accelerator.no_sync(self.forward):
                with accelerator.autocast() if self.state.is_sharded else nullcontext():
                    total = self.forward(to_device(micro.data, device), draws)
                self.backward(total * 0 if micro.is_padding else total)
            if not micro.is_padding:
                losses.append(self.state.objective.loss)
        if self.state.scaler:
            for optimizer in self.state.optimizers:
                self.state.scaler.unscale_(optimizer)
        norm = whole(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(self.state.optimizers.gradients()))))
        means = [(name, mean) for loss in losses for name, mean in {**loss.metrics, "loss": loss}.items()]
        # The step's one wait for the device.
        *numbers, size = to_floats([*(number for _, mean in means for number in (mean.total, mean.count)), norm])
        sums = add({name: (numbers[2 * i], numbers[2 * i + 1])} for i, (name, _) in enumerate(means))
        return Share(sums, [result for loss in losses for result in loss.results], size, self.stopper.request())

    def _fault(self, sums: Sums, gradient_norm: float) -> str | None:
        total, count = sums["loss"]
        if not math.isfinite(total):
            return "the loss is not finite"
        if not math.isfinite(gradient_norm):
            return "the gradient is not finite" + (", so fp16's loss scale is lowered" if self.state.scaler else "")
        return None if count > 0 else "the loss has a count of 0"

    def _apply(self, step: int, sums: Sums, shares: list[Share]) -> None:
        state, progress, clip = self.state, self.state.progress, self.config.optimizer.clip
        scale = len(shares) / sums["loss"][1]
        norm = shares[0].gradient_norm * scale
        torch._foreach_mul_(state.optimizers.gradients(), scale * clip / norm if clip and norm > clip else scale)
        state.optimizers.step(progress.share_of_peak)
        if state.average:
            state.average.update(step)
        means = averages(sums)
        progress.plateau.observe(self.config.schedule, step, means["loss"])
        progress.since_row = add([progress.since_row, {"loss": sums["loss"], **sums, "grad_norm": (norm, 1)}])
        state.recipe.update(state.model, means, [result for share in shares for result in share.results])

    def _restore(self, buffers: list[Tensor]) -> None:
        for (module, name), before in zip(self.buffer_slots, buffers, strict=True):
            setattr(module, name, before)
