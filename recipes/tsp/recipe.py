"""Learns to route cities: a neural solver for the travelling salesman problem."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from launcher import Draw, Draws, Examples, Loss, Mean, Recipe, log

from . import losses, metrics, sampling
from .baselines import Baseline
from .config import BaselineConfig, Search, TourConfig
from .data import Source, generate, label
from .heuristics import farthest_insertion, nearest_neighbour
from .instance import Instance
from .metrics import Case
from .model import Solver
from .plots import draw_tours
from .search import symmetry
from .solving import solve


class Example(NamedTuple):
    points: Tensor  # (cities, 2)
    tour: Tensor  # (cities,), or empty where nothing is supervised


class TourRecipe(Recipe[TourConfig]):
    presets = Path(str(files("launcher_configs"))) / "tsp"
    outputs = (".png", ".tour", ".csv", ".txt")
    state_is_exported = False

    def __init__(self, config: TourConfig) -> None:
        super().__init__(config)
        self.source, self.baseline = Source(config.data), Baseline(config)
        self.is_supervised = config.method == "supervised"

    def training_set(self) -> Examples | None:
        if self.is_supervised and self.config.baseline.name != BaselineConfig().name:
            log.warning("baseline.name has no effect, because method is supervised. To use it, set method=reinforce.")
        return range(sum(map(len, self.source.by_size.values()))) if self.config.data.path else None

    def measure(self) -> dict[str, Any]:
        return {"trained_on": self.source.digest}

    def fingerprint(self) -> Mapping[str, str]:
        return {"the instances of data.path": self.source.digest}

    def example(self, item: int, draw: Draw) -> Example:
        instance, rng, tour = self.source.draw(item, draw), draw.rng, np.empty(0, np.int64)
        if self.is_supervised:
            tour = np.roll(
                label(instance, self.config.data.labels)[:: rng.choice([1, -1])], rng.integers(len(instance))
            )
        points = symmetry(torch.from_numpy(instance.points).float(), int(rng.integers(8)))
        return Example(points, torch.from_numpy(tour))

    def collate(self, examples: list[Any]) -> Any:
        return examples if isinstance(examples[0], Case) else super().collate(examples)

    def build_model(self) -> Solver:
        return Solver(self.config.model, has_critic=not self.is_supervised and self.config.baseline.name == "critic")

    def loss(self, model: Solver, batch: Example, draws: Draws) -> Loss:
        if self.is_supervised:
            return losses.supervised(model, batch.points, batch.tour)
        return losses.reinforce(model, batch.points, draws, self.baseline)

    def update(self, model: Solver, means: Mapping[str, float], results: list[Any]) -> None:
        if not self.is_supervised:
            self.baseline.observe(means["length"])

    def periodic(self, model: Solver, step: int) -> None:
        def make_points(stream: str, positions: range) -> Tensor:
            # A negative step gives the batch a size of its own.
            draws = [Draw(self.config.seed, stream, -1 - positions.start, position) for position in positions]
            return torch.stack([self.example(int(draw.rng.integers(2**62)), draw).points for draw in draws])

        if not self.is_supervised:
            self.baseline.challenge(model, step, make_points)

    def state_dict(self) -> dict[str, Tensor]:
        return self.baseline.state_dict()

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.baseline.load_state_dict(state)

    def evaluation_sets(self, split: str, quick: bool) -> Mapping[str, Examples]:
        sets = self.source.sets(split, self.facts.get("trained_on"))
        return {name: metrics.cases(one, quick) for name, one in sets.items()}

    def evaluate(self, model: Solver, batch: list[Case], draws: Draws) -> Mapping[str, Mean]:
        def measure(prefix: str, search: Search) -> dict[str, Mean]:
            settings, rngs = replace(self.config.sample, search=search), [draw.rng for draw in draws]
            return metrics.measure(batch, prefix, lambda instances: solve(model, instances, settings, rngs))

        if batch[0].is_quick:
            return measure(f"{self.config.data.search}_", self.config.data.search)
        ours = measure("", self.config.sample.search) | measure("greedy_", "greedy")
        return (
            ours
            | metrics.measure_heuristic(batch, nearest_neighbour)
            | metrics.measure_heuristic(batch, farthest_insertion)
        )

    def pictures(self, model: Solver) -> Mapping[str, Figure]:
        rng, data = np.random.default_rng(0), self.config.data
        instances = [Instance.planar("greedy", generate(rng, data.cities[-1], data.distribution)) for _ in range(3)]
        return {
            "tours": draw_tours(
                instances, solve(model, instances, replace(self.config.sample, search="greedy"), [rng] * 3)
            )
        }

    def sample(self, model: Solver, source: Path | None, output: Path) -> None:
        sampling.sample(model, self.config, source, output)
