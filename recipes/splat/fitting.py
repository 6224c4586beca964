"""Runs a scene optimizer on a capture, one step at a time."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from . import views
from .capture import Capture
from .config import ModelConfig
from .evidence import Evidence, gather
from .renderers import choose, render

Memory = dict[str, Tensor]


class Start(NamedTuple):
    gaussians: Tensor
    features: Tensor | None = None  # (count, width), from the network


class Fit(NamedTuple):
    gaussians: Tensor
    memory: Memory  # the optimizer's own
    step: int  # how many were taken


class SceneOptimizer(Protocol):
    uses_maps: bool

    def begin(self, start: Start, seed: int) -> Memory: ...

    def advance(self, fit: Fit, evidence: Evidence) -> tuple[Tensor, Memory]: ...


@dataclass
class Task:
    """A capture to fit. The seed decides the views of each step."""

    capture: Capture
    context: list[int]
    seed: int
    config: ModelConfig

    def begin(self, optimizer: SceneOptimizer | None, start: Start) -> Fit:
        return Fit(start.gaussians, optimizer.begin(start, self.seed) if optimizer else {}, 0)

    def advance(self, optimizer: SceneOptimizer | None, fit: Fit) -> Fit:
        """The new Gaussians stay attached to the old, but their gradient is only an input: no second derivatives."""
        if optimizer is None:
            return fit._replace(step=fit.step + 1)
        device = fit.gaussians.device
        chosen = views.of_step(self.capture, self.context, self.config, self.seed, fit.step)
        evidence = gather(
            choose(self.config.renderer, device),
            fit.gaussians,
            [self.capture.view(view, device) for view in chosen],
            self.config.loss,
            self.capture.is_transparent,
            optimizer.uses_maps,
        )
        return Fit(*optimizer.advance(fit, evidence), fit.step + 1)

    @torch.no_grad()
    def run(self, optimizer: SceneOptimizer | None, fit: Fit, steps: int) -> Fit:
        for _ in range(steps):
            fit = self.advance(optimizer, fit)
        return fit

    def render(self, gaussians: Tensor, view: int) -> Tensor:
        return render(choose(self.config.renderer, gaussians.device), gaussians, self.capture.cameras[view])
