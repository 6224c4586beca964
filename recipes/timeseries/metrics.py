"""`launcher eval`: scores filling, forecasts and generation beside the baselines, in the training part's z-scores."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator

from launcher import Mean

from . import filling, realism
from .config import SampleConfig
from .filler import Filler
from .gaussian import Gaussian, fit_baseline
from .masks import PATTERNS
from .series import Floats, Series, interpolate
from .trials import Trial, forecast_trials, gap_trial

Job = Callable[[Filler], dict[str, Mean]]

GENERATED_WINDOWS = 500
SEASONS = (1, 7, 12, 24, 48, 96, 144, 168, 288)


class Benchmark:
    def __init__(self, train: Series, held_out: Series, window: int, config: SampleConfig) -> None:
        """`held_out` begins with one window that is not scored."""
        self.train, self.held_out, self.window, self.config = train, held_out, window, config
        self.horizon = min(config.horizon or window // 2, len(held_out) - window)
        self.season = best_season(train, self.horizon)
        self.widths: dict[int, float] = {}

    @cached_property
    def gaussian(self) -> "GaussianSampler":
        return GaussianSampler(fit_baseline(self.train, self.window))

    def sets(self) -> dict[str, list[Job]]:
        forecasts = forecast_trials(self.held_out, self.window, self.horizon, past=max(self.window, self.season))
        return {
            **{name: [partial(self._gaps, gap_trial(self.held_out, self.window, name))] for name in PATTERNS},
            "forecast": [partial(self._forecast, trial) for trial in forecasts],
            "generation": [self._generation],
        }

    def _gaps(self, trial: Trial, filler: Filler) -> dict[str, Mean]:
        """`gaussian` sees one of the benchmark's windows at a time. The others see across their edges, as we do."""
        given, rng = trial.series.hiding(trial.hidden), np.random.default_rng(0)
        alone = self.gaussian.estimate(given.windows(np.arange(0, len(given), self.window), self.window), rng)[0]
        baselines = {
            "linear": interpolate(given.values),
            "gaussian": np.concatenate(list(alone))[: len(given)],
            "shifted_gaussian": filling.average_windows(self.gaussian, given, filler.overlap, rng).centre,
        }
        return self._score(filler, trial, baselines, horizon=0)

    def _forecast(self, trial: Trial, filler: Filler) -> dict[str, Mean]:
        past = interpolate(trial.series.values[: -self.horizon])
        naive = np.concatenate([past, np.resize(past[-self.season :], (self.horizon, past.shape[1]))])
        return self._score(filler, trial, {"seasonal_naive": naive}, self.horizon)

    def _score(self, filler: Filler, trial: Trial, baselines: dict[str, Floats], horizon: int) -> dict[str, Mean]:
        if horizon not in self.widths:
            self.widths[horizon] = filler.calibrate(self.config.level, horizon)
        series, hidden = trial
        truth, given, rng = series.values[hidden], series.hiding(hidden), np.random.default_rng(int(hidden.sum()))
        centre, spread = filler.estimate(given, rng)
        terms: dict[str, np.ndarray] = {}
        for prefix, guess in {"": centre, **{f"{name}_": guess for name, guess in baselines.items()}}.items():
            terms |= {f"{prefix}mae": np.abs(guess[hidden] - truth), f"{prefix}mse": (guess[hidden] - truth) ** 2}
        terms["crps"] = crps(
            filling.draw(filler.sampler, given, self.config.draws, filler.floor, rng)[:, hidden], truth
        )
        terms["coverage"] = terms["mae"] <= self.widths[horizon] * spread[hidden]
        return {name: Mean(float(values.sum()), values.size) for name, values in terms.items()}

    def _generation(self, filler: Filler) -> dict[str, Mean]:
        """Beside the training part, as in the papers, since that is what the model is to imitate."""
        starts = np.linspace(0, len(self.train) - self.window, GENERATED_WINDOWS).astype(int)
        real = replace(self.train, values=interpolate(self.train.values)).windows(starts, self.window).values
        return {
            prefix + name: Mean(value, 1)
            for prefix, source in (("", filler), ("gaussian_", replace(filler, sampler=self.gaussian)))
            for name, value in realism.scores(real, source.generate(GENERATED_WINDOWS, self.window, 0)).items()
        }


class GaussianSampler:
    """The Gaussian as a sampler, so that it gets the same shifted windows as the model."""

    def __init__(self, gaussian: Gaussian) -> None:
        self.gaussian, self.window = gaussian, len(gaussian.mean)

    def estimate(self, windows: Series, rng: Generator) -> tuple[Floats, Floats]:
        posteriors = [self.gaussian.condition(values) for values in windows.values]
        return np.stack([one.mean for one in posteriors]), np.stack([one.std for one in posteriors])

    def draw(self, windows: Series, rng: Generator) -> Floats:
        posteriors = map(self.gaussian.condition, windows.values)
        return np.stack([one.mean + one.colour(rng.standard_normal(one.mean.shape)) for one in posteriors])


def summarize(means: dict[str, float]) -> dict[str, float]:
    return {
        name.replace("mse", "rmse"): math.sqrt(mean) if name.endswith("mse") else mean for name, mean in means.items()
    }


def crps(draws: Floats, truth: Floats) -> Floats:
    """Unbiased for any number of draws (draws, cells): E|X − y| − ½ E|X − X'|."""
    count = len(draws)
    half_spread = (2 * np.arange(count) - count + 1) @ np.sort(draws, axis=0) / (count * (count - 1))
    return np.abs(draws - truth).mean(0) - half_spread


def best_season(train: Series, horizon: int) -> int:
    """The usual period that seasonal naive does best with on the training part."""
    values = interpolate(train.values)

    def error(season: int) -> float:
        lags = season * (1 + np.arange(horizon) // season)
        return float(np.mean([np.abs(values[lag:] - values[:-lag]).mean() for lag in lags]))

    return min((season for season in SEASONS if season == 1 or 2 * (season + horizon) < len(values)), key=error)
