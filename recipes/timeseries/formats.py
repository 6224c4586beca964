"""A user's table as a series: its columns of numbers on an even grid of time, with NaN in every gap."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from launcher import UserError, require_at_most
from launcher.tables import MOST_CELLS, Sheet, read_sheet
from launcher.tables.numerals import Style

from .clock import Clock, Habits, find_clock
from .columns import decimal_mark, read_column
from .config import SeriesDataConfig
from .grid import Grid
from .rows import beside_training, dated_rows, on_grid, undated_rows
from .series import Series, calendar_of

MOST_COLUMNS = 256


@dataclass
class Table:
    sheet: Sheet
    names: list[str]  # of the series' columns
    indices: list[int]  # of those columns in the sheet
    styles: list[Style]
    values: NDArray[np.float64]  # (slots, columns)
    slot_of: dict[int, int]  # for each row of the sheet that holds readings
    clock: Clock | None
    grid: Grid | None

    def facts(self) -> dict[str, Any]:
        return {
            "columns": self.names,
            "step": self.grid and [self.grid.unit, self.grid.step],
            "date_format": self.clock and self.clock.date_format,
            "separator": self.sheet.separator,
            "decimal_mark": self.styles[0].mark,
        }

    def series(self, extra_rows: int = 0) -> Series:
        values = np.pad(self.values, ((0, extra_rows), (0, 0)), constant_values=np.nan)
        if self.clock is None or self.grid is None or not self.clock.is_calendar:
            return Series(values, calendar_of(None, len(values)))
        return Series(
            values, calendar_of(self.grid.moments_at(np.arange(len(values))) + self.clock.offset, len(values))
        )


def read_table(path: Path, config: SeriesDataConfig, trained: Mapping[str, Any] | None = None) -> Table:
    """With all columns that hold numbers, or with those in the `facts` of the table that a model was `trained` on."""
    return to_table(read_sheet(path), config, trained)


def to_table(sheet: Sheet, config: SeriesDataConfig, trained: Mapping[str, Any] | None = None) -> Table:
    names = unique_names(sheet.header)
    require_at_most(MOST_CELLS, len(names) * len(sheet.rows), "cells", sheet.name, "Cut it into parts.")
    filled = [row for row, cells in enumerate(sheet.rows) if any(cell.strip() for cell in cells)]
    if not filled:
        raise UserError(f"{sheet.name} has no rows under its header.")
    mark = decimal_mark(sheet, filled, config)
    if trained is None:
        taken = [locate(name, names, f"data.ignore: {sheet.name}") for name in config.ignore]
    else:
        taken = [locate(name, names, f"Unlike the training data, {sheet.name}") for name in trained["columns"]]
    others = [index for index in range(len(names)) if index not in taken]
    clock = find_clock(
        sheet, filled, others, Habits(mark, config.day_first, trained["date_format"] if trained else None)
    )
    if clock is None:
        rows, grid = undated_rows(sheet, filled), None
    else:
        rows, grid = on_grid(
            sheet, dated_rows(sheet, filled, clock), dict(zip(filled, clock.moments, strict=True)), clock
        )
        grid = beside_training(grid, trained["step"]) if trained and trained["step"] else grid
    slots = np.arange(len(rows)) if grid is None else grid.slots
    candidates = taken if trained else [index for index in others if clock is None or index not in clock.columns]
    found = {}
    for index in candidates:
        if column := read_column(sheet, index, rows, mark, config, is_required=trained is not None):
            found[index] = column
        require_at_most(MOST_COLUMNS, len(found), "or more columns of numbers", sheet.name, "Set data.ignore.")
    if not found:
        raise UserError(f"{sheet.name} has no columns of numbers.")
    values = np.full((slots[-1] + 1, len(found)), np.nan)
    values[slots] = np.column_stack([numbers for numbers, _ in found.values()])
    styles, slot_of = [style for _, style in found.values()], dict(zip(rows, slots.tolist(), strict=True))
    return Table(sheet, [names[index] for index in found], list(found), styles, values, slot_of, clock, grid)


def unique_names(header: Sequence[str]) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for number, name in enumerate(header, 1):
        seen[name := name.strip() or f"column {number}"] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def locate(name: str, names: list[str], holder: str) -> int:
    """Where a column is, by its name as it stands or in any letter case."""
    for spelling in (str, lambda text: " ".join(text.casefold().split())):
        if spelling(name) in (spelt := [spelling(other) for other in names]):
            return spelt.index(spelling(name))
    close = get_close_matches(name, names, n=1)
    raise UserError(f"{holder} has no column '{name}'. " + (f"Is it '{close[0]}'?" if close else f"It has {names}."))
