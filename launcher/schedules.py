"""The learning rate as a share of its peak: a function of the step, and for a plateau of the losses so far."""

import math
from dataclasses import dataclass

from .config import ScheduleConfig


@dataclass
class Plateau:
    share: float = 1.0
    best_loss: float | None = None
    waited: int = 0

    def observe(self, config: ScheduleConfig, step: int, loss: float) -> None:
        if config.name != "plateau" or step <= config.warmup:
            return
        if self.best_loss is None or loss < self.best_loss - config.threshold * abs(self.best_loss):
            self.best_loss, self.waited = loss, 0
        elif self.waited < config.patience:
            self.waited += 1
        else:
            self.share, self.waited = self.share * config.factor, 0


def share_of_peak(config: ScheduleConfig, step: int, steps: int, plateau: Plateau) -> float:
    """The share that step number `step` of `steps` uses. The first step after the warm-up has the peak."""
    if step <= config.warmup:
        return config.warmup_from + (1 - config.warmup_from) * step / config.warmup
    elapsed, span = step - config.warmup - 1, steps - config.warmup
    match config.name:
        case "constant":
            return 1.0
        case "cosine":
            return config.floor + (1 - config.floor) * (1 + math.cos(math.pi * elapsed / span)) / 2
        case "exponential":
            return max(config.floor, config.factor ** (elapsed / (config.every or span)))
        case "stepwise":
            return max(config.floor, config.factor ** (elapsed // (config.every or span)))
        case "plateau":
            return max(config.floor, plateau.share)
