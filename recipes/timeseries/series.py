"""Readings on an even grid of time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from launcher.tables.stamps import DAY

Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]

CALENDAR_WIDTH = 6


@dataclass(frozen=True)
class Series:
    values: Floats  # (rows, columns), or (count, rows, columns); NaN in a gap
    calendar: Floats  # (rows, CALENDAR_WIDTH), or (count, rows, CALENDAR_WIDTH)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Series":
        return Series(self.values[rows], self.calendar[rows])

    def windows(self, starts: NDArray[np.integer], length: int) -> "Series":
        """A row before the first or after the last is a gap."""
        rows = starts[:, None] + np.arange(length)
        inside, rows = ((rows >= 0) & (rows < len(self)))[..., None], rows.clip(0, len(self) - 1)
        return Series(np.where(inside, self.values[rows], np.nan), self.calendar[rows])

    def hiding(self, mask: Mask) -> "Series":
        return Series(np.where(mask, np.nan, self.values), self.calendar)


def calendar_of(moments: NDArray[np.int64] | None, rows: int) -> Floats:
    """The phase of the day, of half the day and of the week; zeros for a table without dates."""
    if moments is None:
        return np.zeros((rows, CALENDAR_WIDTH), np.float32)
    angles = np.column_stack([2 * np.pi * (moments % period) / period for period in (DAY, DAY // 2, 7 * DAY)])
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)


def interpolate(values: Floats) -> Floats:
    """Straight lines through the gaps of (rows, columns), level beyond the ends, and 0 in a column with no value."""
    filled, rows = np.zeros_like(values), np.arange(len(values))
    for column, seen in enumerate(np.isfinite(values).T):
        if seen.any():
            filled[:, column] = np.interp(rows, rows[seen], values[seen, column])
    return filled
