"""Held-out rows with some cells hidden, by masks that never change."""

from typing import NamedTuple

import numpy as np

from .masks import PATTERNS, pattern_mask
from .series import Mask, Series

FORECAST_ORIGINS = 60


class Trial(NamedTuple):
    series: Series
    hidden: Mask  # of the cells that have a true value


def gap_trial(series: Series, window: int, pattern: str, seed: int = 0) -> Trial:
    """Leaves the first window, which is the end of the part before, and masks each further one on its own."""
    rng, columns = np.random.default_rng([PATTERNS.index(pattern), seed]), series.values.shape[1]
    masks = [pattern_mask(pattern, window, columns, rng) for _ in range(window, len(series), window)]
    mask = np.concatenate([np.zeros((window, columns), bool), *masks])[: len(series)]
    return Trial(series, mask & np.isfinite(series.values))


def forecast_trials(series: Series, window: int, horizon: int, past: int | None = None) -> list[Trial]:
    origins = np.unique(np.linspace(window, len(series) - horizon, FORECAST_ORIGINS).astype(int))
    parts = [series[max(0, origin - (past or window)) : origin + horizon] for origin in origins]
    return [
        Trial(part, (np.arange(len(part)) >= len(part) - horizon)[:, None] & np.isfinite(part.values)) for part in parts
    ]
