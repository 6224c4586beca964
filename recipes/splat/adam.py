"""Adam on the Gaussians, with the rates that `benchmarks/splat_adam.py` found for each horizon."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .evidence import Evidence
from .fitting import Fit, Memory, Start, Task
from .gaussians import COLOUR, MEAN, OPACITY, ROTATION, SCALE, bounded, pixel_sizes

EPSILON = 1e-12


class Rates(NamedTuple):
    mean: float  # in typical sizes of a Gaussian, so that it carries over to other scenes and resolutions
    scale: float
    rotation: float
    opacity: float
    colour: float
    sheen: float
    mean_decay: float  # the share of the first rate that is left at the horizon
    decay: float  # the same for the others
    forget_1: float  # 1 − β₁
    forget_2: float  # 1 − β₂


TUNED = {
    "procedural": {
        10: Rates(0.3, 0.21, 0.054, 0.8, 0.071, 0.06, 0.8, 0.4, 0.4, 0.05),
        50: Rates(0.4, 0.12, 0.027, 0.4, 0.05, 0.03, 0.2, 0.8, 0.3, 0.1),
        200: Rates(0.24, 0.072, 0.064, 0.24, 0.03, 0.009, 0.24, 0.48, 0.3, 0.1),
    },
    "photos": {
        10: Rates(0.6, 0.3, 0.04, 0.4, 0.28, 0.021, 0.2, 0.6, 0.5, 0.025),
        50: Rates(0.4, 0.2, 0.04, 0.3, 0.04, 0.015, 0.15, 0.3, 0.4, 0.1),
        200: Rates(0.12, 0.12, 0.024, 0.18, 0.096, 0.018, 0.045, 0.36, 0.4, 0.025),
    },
    "photos without points": {
        10: Rates(0.15, 0.05, 0.11, 0.56, 0.1, 0.0075, 0.2, 0.5, 0.8, 0.05),
        50: Rates(0.1, 0.1, 0.08, 0.3, 0.04, 0.015, 0.15, 0.6, 0.4, 0.1),
        200: Rates(0.12, 0.12, 0.024, 0.18, 0.096, 0.018, 0.045, 0.36, 0.4, 0.025),
    },
}


def tuned(task: Task, horizon: int) -> "Adam":
    start = task.config.initializer.name
    has_points = start == "ply" or (start == "points" and len(task.capture.points))
    table = TUNED["procedural" if not task.capture.folder else "photos" if has_points else "photos without points"]
    horizon = max(horizon, 1)
    return Adam(table[min(table, key=lambda steps: abs(math.log(steps / horizon)))], horizon)


class Adam:
    uses_maps = False

    def __init__(self, rates: Rates, horizon: int) -> None:
        self.rates, self.horizon = rates, horizon

    def begin(self, start: Start, seed: int) -> Memory:
        return {"first": torch.zeros_like(start.gaussians), "second": torch.zeros_like(start.gaussians)}

    def advance(self, fit: Fit, evidence: Evidence) -> tuple[Tensor, Memory]:
        rates, gaussians, count = self.rates, fit.gaussians, fit.step + 1
        first = fit.memory["first"].lerp(evidence.gradient, rates.forget_1)
        second = fit.memory["second"].lerp(evidence.gradient.square(), rates.forget_2)
        spread = (second / (1 - (1 - rates.forget_2) ** count)).sqrt()
        direction = first / (1 - (1 - rates.forget_1) ** count) / (spread + EPSILON)
        size = fit.memory["size"] if fit.step else _typical_size(gaussians.detach(), evidence)

        progress = min(fit.step / self.horizon, 1)
        by_column = gaussians.new_full(gaussians.shape[1:], rates.sheen)
        by_column[SCALE], by_column[ROTATION] = rates.scale, rates.rotation
        by_column[OPACITY], by_column[COLOUR] = rates.opacity, rates.colour
        by_column *= rates.decay**progress
        by_column[MEAN] = size * rates.mean * rates.mean_decay**progress
        return bounded(gaussians - by_column * direction), {"first": first, "second": second, "size": size}


def _typical_size(gaussians: Tensor, evidence: Evidence) -> Tensor:
    return gaussians[:, SCALE].mean(1, keepdim=True).exp().hypot(pixel_sizes(gaussians, evidence.cameras)).nanmedian()
