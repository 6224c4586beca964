"""Places a table's moments on an even grid, on which an absent timestamp is an empty slot."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from launcher.tables.stamps import DAY, MICROSECONDS

Ints = NDArray[np.int64]
Unit = Literal["plain", "months", "month ends", "business days"]


@dataclass(frozen=True)
class Grid:
    unit: Unit
    step: int  # in that unit
    slots: Ints  # of the moments, which are sorted
    moments: Ints

    @classmethod
    def of(cls, moments: Ints, is_calendar: bool = True) -> "Grid":
        """From sorted, distinct moments."""
        unit = _unit(moments) if is_calendar else "plain"
        gaps = np.diff(_counts(moments, unit))
        sizes, counts = np.unique(gaps, return_counts=True)
        # A clock that jitters has no common gap, and its median is near the true one.
        step = 1 if not len(gaps) else sizes[counts.argmax()] if counts.max() > len(gaps) / 4 else np.median(gaps)
        slots = np.concatenate([[0], np.cumsum(np.maximum(1, np.rint(gaps / step).astype(np.int64)))])
        return cls(unit, int(step), slots, moments)

    def moments_at(self, slots: Ints) -> Ints:
        """Counted on from the last row before each slot."""
        before = np.searchsorted(self.slots, slots, side="right") - 1
        start, steps = self.moments[before], (slots - self.slots[before]) * self.step
        if self.unit == "plain":
            return start + steps
        days = (start // DAY).astype("datetime64[D]")
        if self.unit == "business days":
            later = np.busday_offset(days, steps)
        else:
            anchor = days + (self.unit == "month ends")
            month = anchor.astype("datetime64[M]")
            later = (month + steps).astype("datetime64[D]") + (days - month.astype("datetime64[D]"))
        return later.astype(np.int64) * DAY + start % DAY

    def describe(self) -> str:
        return f"{self.step / MICROSECONDS:g} s" if self.unit == "plain" else f"{self.step} {self.unit}"


def regularity(moments: Ints) -> float:
    """The share of the grid's slots that have a row."""
    grid = Grid.of(np.unique(moments))
    return len(grid.slots) / float(grid.slots[-1] + 1)


def _unit(moments: Ints) -> Unit:
    days = (moments // DAY).astype("datetime64[D]")
    if len(moments) < 2 or len(np.unique(days)) < len(days):
        return "plain"
    for unit, anchor in (("months", days), ("month ends", days + 1)):
        day_of_month = (anchor - anchor.astype("datetime64[M]")).astype(int)
        if np.ptp(day_of_month) == 0 and day_of_month[0] < (28 if unit == "months" else 1):
            return "months" if unit == "months" else "month ends"
    is_daily = np.median(np.diff(days).astype(int)) == 1
    return "business days" if is_daily and len(days) > 10 and np.is_busday(days).all() else "plain"


def _counts(moments: Ints, unit: Unit) -> Ints:
    days = (moments // DAY).astype("datetime64[D]")
    if unit == "business days":
        return np.busday_count(days[0], days).astype(np.int64)
    return moments if unit == "plain" else days.astype("datetime64[M]").astype(np.int64)
