"""A learned optimizer fits 3D Gaussians to photos in few steps, from a capture to a PLY file."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from launcher import Draw, Draws, Lazy, Loss, Mean, Recipe, UserError, log, summed, to_device

from . import metrics, sampling, views
from .capture import Capture
from .config import SplatConfig
from .data import Library
from .fitting import Task
from .model import Splatter, trained_parts
from .replay import Buffer, Episode
from .unrolling import unroll

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Case(NamedTuple):
    """A capture to evaluate on."""

    capture: Capture
    quick: bool


class SplatRecipe(Recipe[SplatConfig]):
    presets = Path(str(files("launcher_configs"))) / "splat"
    outputs = (".ply", ".png", ".gif")
    state_is_exported = False

    def __init__(self, config: SplatConfig) -> None:
        super().__init__(config)
        self.library, self.buffer = Library(config.data), Buffer(config.meta.replay)
        self.curves: dict[str, float] = {}  # the last evaluation with its times, for `charts`

    def training_set(self) -> range:
        return range(len(self.library.names("train")))

    def describe(self, index: int) -> str:
        return self.library.names("train")[index]

    def fingerprint(self) -> dict[str, str]:
        return self.library.digests()

    def measure(self) -> dict[str, Any]:
        if not (parts := trained_parts(self.config.model)):
            raise UserError(
                "Nothing would be trained: set model.optimizer.name=learned or model.initializer.name=network. To fit "
                "with Adam alone, take any run, even `--config tiny`, and give `sample` model.optimizer.name=adam."
            )
        if self.config.data.index:
            log.warning("The targets of data.index are trained on, so they are not held out in this run's scores.")
        return {"parts": parts}

    def example(self, item: int, draw: Draw) -> tuple[int, Capture]:
        return item, self.library.load("train", item, is_small=True)

    def collate(self, examples: list[Any]) -> list[Any]:
        return examples

    def build_model(self) -> Splatter:
        return Splatter(self.config.model, self.facts["parts"])

    def most_points(self, is_small: bool) -> int:
        data = self.config.data
        return min(data.max_points, data.train_points) if is_small else data.max_points

    def loss(self, model: Splatter, batch: list[tuple[int, Capture]], draws: Draws) -> Loss:
        meta, losses, gains = self.config.meta, [], []
        results: list[tuple[int, Episode]] = []
        steps = int(draws.shared("unroll").integers(meta.unroll[0], meta.unroll[1] + 1))
        for (item, capture), draw in zip(batch, draws, strict=True):
            slot, episode = self.buffer.draw(draw.rng)
            if episode is None:
                episode = self._begin(model, item, capture, draw.rng)
            else:
                episode = to_device(episode, model.device)
                capture = self.library.load("train", episode.item, is_small=True)
            task = Task(capture, episode.context, episode.seed, self.config.model)
            optimizer = model.scene_optimizer(task, steps)
            loss, gain, fit = unroll(task, optimizer, episode.fit, episode.targets, steps, meta)
            losses.append(loss)
            gains.append(gain)
            # A part-optimized scene has nothing to teach the initializer.
            if slot is not None and model.trains_optimizer:
                fit = task.run(optimizer, fit, self.buffer.rollout_steps(draws.step, draw.rng))
                results.append((slot, episode._replace(fit=fit).on_the_cpu()))
        return Loss.of(torch.stack(losses), metrics={"gain": Mean.of(torch.stack(gains))}, results=results)

    def _begin(self, model: Splatter, item: int, capture: Capture, rng: np.random.Generator) -> Episode:
        meta = self.config.meta
        context, targets = views.for_training(capture, meta, rng)
        task = Task(capture, context, int(rng.integers(2**31)), self.config.model)
        fill = self.config.sample.fill if rng.random() < meta.filled else 0.0
        start = model.start(task, self.most_points(is_small=True), fill)
        return Episode(item, context, targets, task.seed, task.begin(model.scene_optimizer(task, 1), start))

    def update(self, model: Splatter, means: Mapping[str, float], results: list[tuple[int, Episode]]) -> None:
        for slot, episode in results:
            self.buffer.put(slot, episode)

    def state_dict(self) -> dict[str, Tensor]:
        return self.buffer.state_dict()

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.buffer.load_state_dict(state)

    def evaluation_sets(self, split: str, quick: bool) -> dict[str, Lazy[Case]]:
        numbers = range(len(self.library.names(split)))[: self.config.data.quick_scenes if quick else None]
        cases = Lazy(lambda number: Case(self.library.load(split, number, is_small=quick), quick), numbers)
        return {"scenes": cases} if numbers else {}

    def evaluate(self, model: Splatter, batch: list[Case], draws: Draws) -> dict[str, Mean]:
        return summed(self._score(model, *case) for case in batch)

    def _score(self, model: Splatter, capture: Capture, quick: bool) -> dict[str, Mean]:
        sampling.require_held_out(capture)
        task = Task(capture, capture.context, self.config.seed, self.config.model)
        horizons = metrics.QUICK_HORIZONS if quick else metrics.HORIZONS
        start = model.start(task, self.most_points(is_small=quick))
        scores = metrics.score(model, task, start, horizons, self.config.data.background)
        if capture.folder and not quick:
            pairs = (f"{n}: {scores[f'psnr_{n}']:.2f} ({scores[f'adam_psnr_{n}']:.2f})" for n in horizons)
            log.info(f"{capture.name}, PSNR (Adam's) by steps  {'  '.join(pairs)}")
        return {name: Mean(value, 1) for name, value in scores.items()}

    def summarize(self, means: dict[str, float]) -> dict[str, float]:
        # Times differ from call to call, so they go into the chart and not into the record.
        self.curves = means
        return {name: value for name, value in means.items() if "seconds" not in name}

    def charts(self, reported: Mapping[str, float]) -> dict[str, "Figure"]:
        from .plots import curves

        return {"convergence": curves(self.curves, self.config.model.optimizer.name)}

    def pictures(self, model: Splatter) -> dict[str, "Figure"]:
        from .plots import comparison

        capture = self.library.load("val", 0, is_small=True)
        task, steps = Task(capture, capture.context, self.config.seed, self.config.model), metrics.QUICK_HORIZONS[-1]
        gaussians = sampling.fit(model, task, model.start(task, self.most_points(is_small=True)), steps)
        return {"held_out": comparison(task, gaussians, steps, self.config.data.background)}

    def sample(self, model: Splatter, source: Path | None, output: Path) -> None:
        capture = sampling.read_input(source, self.config) if source else sampling.held_out(self.library, self.config)
        sampling.write(output, model, capture, self.config)
