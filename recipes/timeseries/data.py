"""The training table, cut by time into three parts and scaled by the first."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from launcher import UserError, digest, log
from launcher.tables import Sheet
from launcher.tables.stamps import MICROSECONDS

from .config import SeriesDataConfig
from .formats import Table, read_table, to_table
from .series import Floats, Series

# Daily weather in Seattle from 2012 to 2015. NOAA's data, in the public domain, as vega-datasets prepared it.
WEATHER = Path(__file__).with_name("seattle_weather.csv")
CONSTANT_STD = 1e-12
USUAL_WINDOW, SHORTEST_WINDOW = 48, 8
WINDOWS_TO_TRAIN_ON = 4  # how many must fit end to end in the training part, if their length is left to us


@dataclass(frozen=True)
class Scaler:
    mean: Floats  # (columns,)
    std: Floats
    lowest: Floats  # in the data's units

    @property
    def resolution(self) -> Floats:
        """The size of a change that matters, even in a column that was constant."""
        size = np.maximum(np.abs(self.mean), 1)
        return np.where(self.std == CONSTANT_STD * size, size, self.std)

    def scaled(self, series: Series) -> Series:
        return Series((series.values - self.mean) / self.std, series.calendar)

    def floor(self, *seen: Floats) -> Floats:
        """0 for a column that has never been below it, in training or among these values; otherwise −∞."""
        is_negative = np.any([self.lowest < 0, *((values < 0).any(0) for values in seen)], axis=0)
        return np.where(is_negative, -np.inf, 0)

    def unscaled(self, values: Floats, floor: Floats) -> Floats:
        return np.maximum(values * self.std + self.mean, floor)


class Parts:
    def __init__(self, config: SeriesDataConfig) -> None:
        self.table = table = load_table(config)
        whole = table.series()
        test_start = _start_of("test", config.test, table, len(whole))
        val_start = _start_of("val", config.val, table, test_start)
        self.rows = {"train": slice(0, val_start), "val": slice(val_start, test_start), "test": slice(test_start, None)}
        self.window = config.window or max(SHORTEST_WINDOW, min(USUAL_WINDOW, val_start // WINDOWS_TO_TRAIN_ON))
        if val_start < self.window * 3 // 2:
            fix = "Lower data.window, or give" if config.window else "Give"
            raise UserError(
                f"{table.sheet.name} is too short to train on: its training part has {val_start} rows, and a window "
                f"of {self.window} needs {self.window * 3 // 2}. {fix} a longer table."
            )
        if val_start >= test_start or np.isnan(whole.values[self.rows["val"]]).all():
            raise UserError(f"data.val={config.val} leaves no reading in the validation part. Make it longer.")
        train = whole.values[self.rows["train"]].copy()
        for column in np.flatnonzero(np.isfinite(train).sum(0) < 2):
            raise UserError(
                f"The column '{table.names[column]}' has under two readings in the training part, the first "
                f"{val_start} rows. Pass it through with data.ignore, or shorten data.val and data.test."
            )
        mean, std = np.nanmean(train, axis=0), np.nanstd(train, axis=0)
        # A constant column is scaled so that it is filled with its constant.
        std = np.where(std > 1e-12 * np.abs(mean), std, CONSTANT_STD * np.maximum(np.abs(mean), 1))
        self.scaler = Scaler(mean, std, np.nanmin(train, axis=0))
        self.series = self.scaler.scaled(whole)
        self.digest = digest([whole.values, whole.calendar])
        others = [name for index, name in enumerate(table.sheet.header) if index not in table.indices and name.strip()]
        log.info(
            f"Read {len(whole):,} rows of {len(table.names)} columns, {np.isnan(whole.values).mean():.1%} gaps: "
            f"{val_start:,} to train on, {test_start - val_start:,} to validate, {len(whole) - test_start:,} to test"
            + (f"\nPassing through: {', '.join(others)}" if others else "")
        )

    def __getitem__(self, split: str) -> Series:
        return self.series[self.rows[split]]


def load_table(config: SeriesDataConfig, trained: dict[str, Any] | None = None) -> Table:
    if config.path is not None:
        return read_table(Path(config.path), config, trained)
    return read_table(WEATHER, config, trained) if config.embedded == "weather" else to_table(_sines(), config, trained)


def _sines() -> Sheet:
    """Three sums of two waves."""
    rng, time = np.random.default_rng(0), np.arange(1200)[:, None, None]
    waves = np.sin(2 * np.pi * (time / rng.uniform(8, 40, (2, 3)) + rng.random((2, 3)))).sum(1)
    rows = [[f"{value:.4f}" for value in row] for row in waves]
    return Sheet("the embedded sines", ["a", "b", "c"], rows)


def _start_of(split: str, setting: str, table: Table, end: int) -> int:
    """The first row of a part that stops at `end`."""
    key = f"data.{split} is '{setting}'"
    try:
        share = float(setting)
    except ValueError:
        pass
    else:
        if not 0 <= share < 1:
            raise UserError(f"{key}, and must be a share below 1, or a date such as 2018-02-01.")
        return max(0, end - round(share * len(table.values)))
    try:
        date = datetime.fromisoformat(setting)
    except ValueError:
        raise UserError(f"{key}, which is neither a share nor a date such as 2018-02-01.") from None
    if table.grid is None or table.clock is None or not table.clock.is_calendar:
        raise UserError(f"{key}, and {table.sheet.name} has no dates. Give a share, such as 0.1.")
    moment = date.replace(tzinfo=date.tzinfo or UTC).timestamp() * MICROSECONDS
    return int(np.searchsorted(table.grid.moments_at(np.arange(end)), moment))
