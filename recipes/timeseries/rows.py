"""Which rows of a sheet hold readings, and in what order."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from launcher import UserError, log
from launcher.tables import MOST_CELLS, Sheet, numerals
from launcher.tables.numerals import USUAL_MARKERS

from .clock import Clock
from .grid import Grid

MOST_SLOTS_PER_ROW = 20
TOTALS = ("total", "totals", "sum", "mean", "average")


def undated_rows(sheet: Sheet, filled: list[int]) -> list[int]:
    """With no time to say otherwise, a row of empty cells is a gap, and so is a blank line of a single column."""
    if sheet.arrow is not None:
        return list(range(len(sheet.rows)))
    width = len(sheet.header)
    probed = (sheet.column(index, filled[:: 1 + len(filled) // 200]) for index in range(width))
    numeric = [index for index, texts in enumerate(probed) if any(map(numerals.is_number, texts))]

    def is_remark(row: int) -> bool:
        """Units above the readings, or a note or a total under them."""
        cells = [cell.strip().lower() for cell in sheet.rows[row]]
        words = {cells[index] for index in numeric if index < len(cells)} - USUAL_MARKERS
        is_apart = len(cells) < width or not any(sheet.rows[row - 1]) or len(words) > 1 or " " in cells[0]
        return cells[0] in TOTALS or (is_apart and bool(words) and not any(map(numerals.is_number, cells)))

    first = filled[0] + 1 if is_remark(filled[0]) else 0
    last = next((row for row in reversed(filled) if not is_remark(row)), filled[-1])
    rows = [row for row in range(first, last + 1) if width == 1 or len(sheet.rows[row]) > 1 or any(sheet.rows[row])]
    # Spreadsheets leave empty rows under a table, and pandas writes a gap in the same way.
    trailing = list(
        takewhile(lambda row: sheet.rows[row] and not any(sheet.rows[row]), range(last + 1, len(sheet.rows)))
    )
    if width == 1 or len(rows) > len(filled):
        return rows + trailing
    if trailing:
        log.warning(f"{sheet.name} ends in {len(trailing)} empty rows, which pass through. A forecast would fill them.")
    return rows


def beside_training(grid: Grid, trained_step: list[Any]) -> Grid:
    usual = replace(grid, unit=trained_step[0], step=trained_step[1])
    if len(grid.slots) > 1 and usual.describe() != grid.describe():
        log.warning(f"Rows are {grid.describe()} apart, and were {usual.describe()} apart in training.")
    return grid if len(grid.slots) > 1 else usual


def dated_rows(sheet: Sheet, filled: list[int], clock: Clock) -> list[int]:
    """Words above the first date or under the last, such as units or a total, pass through."""
    dated = [row for row, moment in zip(filled, clock.moments, strict=True) if moment is not None]
    for row in sorted(set(filled) - set(dated)):
        text = " ".join(sheet.column(index, [row])[0] for index in clock.columns).strip()
        has_numbers = any(numerals.is_number(cell.strip()) for cell in sheet.rows[row])
        if has_numbers and (not dated or dated[0] < row < dated[-1] or text[:1].isdigit()):
            problem = f"'{text}' is no date like the others" if text else "the date is blank"
            raise UserError(f"{sheet.place(row)}: {problem} in the column '{sheet.header[clock.columns[0]]}'.")
        if has_numbers:
            log.warning(f"{sheet.place(row)} has no date, and passes through.")
    if not dated:
        raise UserError(f"{sheet.name}: no time can be read in the column '{sheet.header[clock.columns[0]]}'.")
    return dated


def on_grid(sheet: Sheet, rows: list[int], moment_of: dict[int, int | None], clock: Clock) -> tuple[list[int], Grid]:
    """The rows in the order of time."""
    moments = np.array([moment_of[row] for row in rows], np.int64)
    order = np.argsort(moments, kind="stable")
    rows, gaps = [rows[index] for index in order], np.diff(moments[order])
    if (gaps == 0).any():
        first, second = rows[gaps.argmin() :][:2]
        stamp = " ".join(sheet.column(index, [first])[0] for index in clock.columns)
        raise UserError(
            f"{sheet.place(first)} and {sheet.place(second)} have the same time, {stamp}. "
            "Keep one row for each time, with a column for each sensor."
        )
    grid = Grid.of(moments[order], clock.is_calendar)
    if grid.slots[-1] > max(1000, min(MOST_SLOTS_PER_ROW * len(rows), MOST_CELLS // len(sheet.header))):
        raise UserError(
            f"{sheet.place(rows[gaps.argmax() + 1])} comes {np.diff(grid.slots).max():,} steps of {grid.describe()} "
            "after the row before it in time. Correct the date, or cut the table there."
        )
    return rows, grid
