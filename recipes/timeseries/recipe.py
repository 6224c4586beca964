"""Diffusion for time series fills the gaps of a table, forecasts it, and generates more like it."""

from collections.abc import Mapping
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from launcher import Draw, Draws, Lazy, Loss, Mean, Recipe, UserError, summed

from . import diffusion_ts, sampling
from . import model as residual
from .config import SeriesConfig
from .controls import autocovariance
from .data import Parts, Scaler, load_table
from .diffusion_ts import DiffusionTS, GuidedSampler
from .filler import Filler
from .filling import Sampler
from .formats import read_table
from .gaussian import Gaussian, fit_prior
from .metrics import Benchmark, summarize
from .model import ResidualModel, ResidualSampler
from .series import Series

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Model = ResidualModel | DiffusionTS

QUICK_WINDOWS = 512
CALIBRATION_ROWS = 5000


class SeriesRecipe(Recipe[SeriesConfig]):
    presets = Path(str(files("launcher_configs"))) / "timeseries"
    outputs = (".csv", ".tsv", ".txt", ".parquet", ".png")

    def __init__(self, config: SeriesConfig) -> None:
        super().__init__(config)
        self.fitted: dict[str, np.ndarray] = {}  # all that sampling needs of the data, which no step changes

    @cached_property
    def parts(self) -> Parts:
        return Parts(self.config.data)

    @cached_property
    def prior(self) -> Gaussian:
        count = sum(name.startswith("cells") for name in self.fitted)
        groups, precisions = ([self.fitted[f"{name}{i}"] for i in range(count)] for name in ("cells", "precision"))
        return Gaussian(self.fitted["mean"], groups, precisions)

    @cached_property
    def scaler(self) -> Scaler:
        return Scaler(*(np.array(self.facts[name]) for name in ("mean", "std", "lowest")))

    @cached_property
    def starts(self) -> list[int]:
        return _window_starts(self.parts["train"], self.parts.window)

    def training_set(self) -> list[int]:
        return self.starts

    def describe(self, index: int) -> str:
        return f"the window at row {self.starts[index]}"

    def fingerprint(self) -> dict[str, str]:
        return {"the table": self.parts.digest, "its parts": str(self.parts.rows), "the window": str(self.parts.window)}

    def measure(self) -> dict[str, Any]:
        scaler = {name: values.tolist() for name, values in vars(self.parts.scaler).items()}
        return {**self.parts.table.facts(), "window": self.parts.window, **scaler}

    def build_model(self) -> Model:
        kind = ResidualModel if self.config.model.name == "residual" else DiffusionTS
        return kind(self.config.model, self.facts["window"], len(self.facts["columns"]))

    def initialize(self, model: Model) -> None:
        window = self.parts.window
        prior, complete = fit_prior(self.parts["train"], self.parts["val"], window)
        val = self._after_a_window("val")[-CALIBRATION_ROWS:]
        self.fitted = {"mean": prior.mean, "val": val.values, "val_calendar": val.calendar}
        self.fitted["autocovariance"] = autocovariance(complete, window)
        for index, (cells, precision) in enumerate(zip(prior.groups, prior.precisions, strict=True)):
            self.fitted |= {f"cells{index}": cells, f"precision{index}": precision}
        self.load_state_dict(self.state_dict())  # laid out in memory as after a resume, so that sums round alike

    def state_dict(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array) for name, array in self.fitted.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.fitted = {name: tensor.contiguous().numpy().copy() for name, tensor in state.items()}

    def example(self, item: int, draw: Draw) -> residual.Example | diffusion_ts.Example:
        return self._example(self.parts.series[item : item + self.parts.window], draw.rng)

    def collate(self, examples: list[Any]) -> Any:
        return examples if callable(examples[0]) else super().collate(examples)

    def loss(self, model: Model, batch: Any, draws: Draws) -> Loss:
        return model.loss(batch)

    def evaluation_sets(self, split: str, quick: bool) -> dict[str, Any]:
        series, window = self._after_a_window(split), self.parts.window
        if np.isnan(series.values[window:]).all():
            return {}
        if quick:
            return {"windows": self._frozen_windows(series[min(window, len(series) - window) :])}
        return Benchmark(
            self.parts["train"], series[: window + self.config.data.eval_rows], window, self.config.sample
        ).sets()

    def evaluate(self, model: Model, batch: Any, draws: Draws) -> Mapping[str, Mean]:
        if not isinstance(batch, list):
            return super().evaluate(model, batch, draws)
        return summed(job(self.filler(model)) for job in batch)

    def summarize(self, means: dict[str, float]) -> dict[str, float]:
        return summarize(means)

    def pictures(self, model: Model) -> dict[str, "Figure"]:
        from .plots import draw_generated

        values = self.scaler.unscaled(self.filler(model).generate(3, self.facts["window"], 0), self.scaler.floor())
        return {"generated": draw_generated(self.facts["columns"], values, [])}

    def sample(self, model: Model, source: Path | None, output: Path) -> None:
        config, filler = self.config, self.filler(model)
        if config.sample.task in ("generate", "control"):
            if source is not None:
                raise UserError(f"sample.task={config.sample.task} takes no --input.")
            covariance = self.fitted["autocovariance"]
            sampling.generate(filler, self.scaler, covariance, self.facts, config.sample, output, config.seed)
            return
        table = load_table(config.data, self.facts) if source is None else read_table(source, config.data, self.facts)
        sampling.fill_table(filler, self.scaler, table, config.sample, output, np.random.default_rng(config.seed))

    def filler(self, model: Model) -> Filler:
        config, scaler = self.config.sample, self.scaler
        sampler: Sampler = (
            GuidedSampler(model, config)
            if isinstance(model, DiffusionTS)
            else ResidualSampler(model, self.prior, config)
        )
        val = Series(self.fitted["val"], self.fitted["val_calendar"])
        return Filler(sampler, (scaler.floor() - scaler.mean) / scaler.std, config.overlap, val)

    def _example(self, window: Series, rng: Generator) -> residual.Example | diffusion_ts.Example:
        if self.config.model.name == "residual":
            return residual.make_example(self.prior, window.values, window.calendar, rng)
        return diffusion_ts.make_example(window.values, rng)

    def _after_a_window(self, split: str) -> Series:
        """A held-out part, led in by the window before it, which is seen and never scored."""
        rows = self.parts.rows[split]
        return self.parts.series[rows.start - self.parts.window : rows.stop]

    def _frozen_windows(self, series: Series) -> Lazy[Any]:
        """Training examples of held-out rows, the same at every evaluation."""
        starts = _window_starts(series, self.parts.window)
        count = min(QUICK_WINDOWS, 8 * len(starts))

        def make(index: int) -> Any:
            start = starts[index * len(starts) // count]
            return self._example(series[start : start + self.parts.window], np.random.default_rng(index))

        return Lazy(make, range(count))


def _window_starts(series: Series, window: int) -> list[int]:
    """Of the windows that hold any reading."""
    rows_with_readings = np.concatenate([[0], np.isfinite(series.values).any(1).cumsum()])
    return np.flatnonzero(rows_with_readings[window:] > rows_with_readings[:-window]).tolist()
