"""From a model of windows to series of any length, in time and memory that grow with the rows."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from launcher import progress, share

from .series import Floats, Mask, Series

CELLS_AT_A_TIME = 20_000


class Sampler(Protocol):
    """Works on windows of (count, rows, columns) with NaN in their gaps."""

    window: int

    def estimate(self, windows: Series, rng: Generator) -> tuple[Floats, Floats]:
        """The best guess of each gap, and a measure of its error."""

    def draw(self, windows: Series, rng: Generator) -> Floats:
        """One possible filling of each window."""


class Estimate(NamedTuple):
    centre: Floats  # (rows, columns); a seen cell keeps its value
    spread: Floats  # 0 at a seen cell


def estimate(sampler: Sampler, series: Series, overlap: int, rng: Generator, shared: bool = False) -> Estimate:
    """Shifted windows fill each gap. Deep in a long one they see none of its column, so it is entered from its ends."""
    direct = average_windows(sampler, series, overlap, rng, shared)
    gaps, reach = np.isnan(series.values), sampler.window // 2
    since, until = _rows_since(~gaps), _rows_since(~gaps[::-1])[::-1]
    # A gap that a window can span from end to end is not long.
    is_deep = (np.minimum(since, until) > reach // 2) & (since + until > sampler.window) & ~gaps.all(0)
    if not is_deep.any():
        return direct
    ways = [
        _roll(sampler, series, direct, is_deep & np.isfinite(far), way, rng) for way, far in ((1, since), (-1, until))
    ]
    precisions = [np.where(np.isnan(way.centre), 0, way.spread.clip(min=1e-9) ** -2) for way in ways]
    precision = np.where(is_deep, sum(precisions), 1)
    centre = sum(np.nan_to_num(way.centre) * weight for way, weight in zip(ways, precisions, strict=True)) / precision
    # Errors stop adding up once nothing is remembered, which is the state that the direct windows are in.
    spread = np.minimum(precision**-0.5, direct.spread)
    return Estimate(np.where(is_deep, centre, direct.centre), np.where(is_deep, spread, direct.spread))


def average_windows(sampler: Sampler, series: Series, overlap: int, rng: Generator, shared: bool = False) -> Estimate:
    """Each gap from all the windows that cover it, trusting those that are surer of it."""
    length, gaps = sampler.window, np.isnan(series.values)
    batches = _batches(_covering_starts(gaps, length, max(1, length // overlap)), length * gaps.shape[1])
    jobs = list(zip(batches, rng.spawn(len(batches)), strict=True))

    def work(job: tuple[np.ndarray, Generator]) -> tuple[Floats, Floats]:
        return sampler.estimate(series.windows(job[0], length), job[1])

    sums = np.zeros((3, *gaps.shape))
    for starts, results in zip(batches, share(work, jobs, "Filling") if shared else map(work, jobs), strict=True):
        for start, centre, spread in zip(starts, *results, strict=True):
            weighted = spread.clip(1e-9, 1e9) ** -4 * [np.ones_like(centre), centre, spread]
            sums[:, max(start, 0) : start + length] += weighted[:, max(-start, 0) :]
    centre, spread = sums[1:] / np.where(gaps, sums[0], 1)
    return Estimate(np.where(gaps, centre, series.values), np.where(gaps, spread, 0))


def draw(sampler: Sampler, series: Series, count: int, floor: Floats, rng: Generator) -> Floats:
    """Possible fillings, (count, rows, columns). Each stretch is drawn given those before it, so there is no seam."""
    length = sampler.window
    values = np.repeat(series.values[None], count, axis=0)
    done = 0
    for row in progress(range(len(series)), "Drawing"):
        if row < done or not np.isnan(series.values[row]).any():
            continue
        start = max(0, row - length // 2)
        # The window's last rows are only looked at: the next one knows more of what follows them.
        done = len(series) if start + length >= len(series) else start + length - length // 6
        calendar = series.windows(np.array([start]), length).calendar
        for batch in _batches(np.arange(count), length * values.shape[2]):
            windows = values[batch, start : start + length]
            windows = np.pad(windows, ((0, 0), (0, length - windows.shape[1]), (0, 0)), constant_values=np.nan)
            drawn = sampler.draw(Series(windows, calendar.repeat(len(batch), axis=0)), rng)
            values[batch, start:done] = np.where(np.isnan(windows), drawn.clip(min=floor), windows)[:, : done - start]
    return values


def _roll(sampler: Sampler, series: Series, direct: Estimate, wanted: Mask, way: int, rng: Generator) -> Estimate:
    """Estimates the wanted cells forwards or backwards in time, half a window at a go, each from the last."""
    length, reach = sampler.window, sampler.window // 2
    known = Series(np.where(wanted, np.nan, direct.centre), series.calendar)
    spread = np.where(wanted, np.nan, direct.spread)
    for row in np.flatnonzero(wanted.any(1))[::way]:
        if not np.isnan(known.values[row]).any():
            continue
        start = row + reach - length if way == 1 else row + 1 - reach
        centre, step_spread = (one[0] for one in sampler.estimate(known.windows(np.array([start]), length), rng))
        for next_row in range(row, row + way * reach, way):
            if 0 <= next_row < len(series) and (columns := np.isnan(known.values[next_row])).any():
                known.values[next_row, columns] = centre[next_row - start, columns]
                carried = spread[np.clip(row - way, 0, len(series) - 1), columns]
                spread[next_row, columns] = np.hypot(step_spread[next_row - start, columns], np.nan_to_num(carried))
    return Estimate(np.where(wanted, known.values, np.nan), spread)


def _rows_since(seen: Mask) -> Floats:
    """How many rows back each column was last seen; infinite if never."""
    rows = np.arange(len(seen), dtype=float)[:, None]
    return rows - np.maximum.accumulate(np.where(seen, rows, -np.inf), axis=0)


def _covering_starts(gaps: Mask, length: int, stride: int) -> np.ndarray:
    """Of the windows that hold a gap. In a series shorter than a window, the one start is negative."""
    last, seen_rows = len(gaps) - length, len(gaps) - int(np.argmin(gaps[::-1].all(1)))
    # So that a forecast has windows that begin with as much of the past as they can.
    before_the_end = seen_rows - np.arange(stride, length, stride)
    starts = np.unique(np.concatenate([np.arange(0, last, stride), [last], before_the_end]).clip(min(0, last), last))
    gaps_before = np.concatenate([[0], gaps.any(1).cumsum()])
    return starts[gaps_before[starts + length] > gaps_before[starts.clip(min=0)]]


def _batches(items: np.ndarray, cells_each: int) -> list[np.ndarray]:
    size = max(1, CELLS_AT_A_TIME // cells_each)
    return [items[start : start + size] for start in range(0, len(items), size)]
