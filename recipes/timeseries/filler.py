"""A trained model as the tasks and the evaluation use it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from . import filling
from .filling import Sampler
from .masks import PATTERNS
from .series import Floats, Series, calendar_of
from .trials import forecast_trials, gap_trial

CALIBRATION_WINDOWS = 40
# The validation part also chose the weights and lies nearest to the training part, so its errors are a little small.
MARGIN = 0.1  # this share of the misses that `level` allows is kept in reserve


@dataclass
class Filler:
    """A sampler with what it needs to fill scaled series, and the validation part that calibrates its intervals."""

    sampler: Sampler
    floor: Floats  # scaled
    overlap: int
    val: Series  # after one window of the training part
    shared: bool = False  # whether all processes make the same calls, and can divide the windows among them

    def estimate(self, series: Series, rng: Generator) -> filling.Estimate:
        centre, spread = filling.estimate(self.sampler, series, self.overlap, rng, self.shared)
        return filling.Estimate(np.where(np.isnan(series.values), centre.clip(min=self.floor), centre), spread)

    def generate(self, count: int, length: int, *seed: int) -> Floats:
        blank = Series(np.full((length, len(self.floor)), np.nan), calendar_of(None, length))
        return filling.draw(self.sampler, blank, count, self.floor, np.random.default_rng(seed))

    def calibrate(self, level: float, horizon: int) -> float:
        """How many spreads from the centre hold `level` of the validation part's cells, hidden or forecast."""
        window, rng = self.sampler.window, np.random.default_rng(0)
        if horizon:
            trials = forecast_trials(self.val, window, min(horizon, 4 * window, len(self.val) - window))
        else:
            recent = self.val[-(CALIBRATION_WINDOWS + 1) * window :]
            repeats = range(min(8, math.ceil(CALIBRATION_WINDOWS * window / len(recent))))
            trials = [gap_trial(recent, window, pattern, seed) for pattern in PATTERNS for seed in repeats]
        scores, weights, level = [], [], level + MARGIN * (1 - level)
        for series, hidden in trials:
            if hidden.any():
                centre, spread = self.estimate(series.hiding(hidden), rng)
                scores.append(np.abs(centre - series.values)[hidden] / spread[hidden].clip(min=1e-9))
                weights.append(np.full(hidden.sum(), 1 / hidden.sum()))
        return float(np.quantile(np.concatenate(scores), level, weights=np.concatenate(weights), method="inverted_cdf"))
