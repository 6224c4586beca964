"""A user's table as a series: its columns of numbers on an even grid of time, with NaN in every gap."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from launcher import UserError, log

from . import numerals
from .clock import Clock, Habits, find_clock
from .config import SeriesDataConfig
from .grid import Grid
from .numerals import USUAL_MARKERS, Style
from .series import Series, calendar_of
from .sheet import Sheet, read_sheet

MOST_COLUMNS = 256
MOST_CELLS = 20_000_000
MOST_SLOTS_PER_ROW = 20
MOST_MARKERS = 10  # kinds of them with a digit, in a column; more would be numbers in a spelling that we cannot read
TOTALS = ("total", "totals", "sum", "mean", "average")
LARGE_CODES = (99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 32767, 1e20, 1e30)
SENTINELS = {-1, -9, -99, -100, -200, -32768, 65535, *LARGE_CODES, *(-value for value in LARGE_CODES)}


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
    if len(names) * len(sheet.rows) > MOST_CELLS:
        raise UserError(f"{sheet.name} has more than {MOST_CELLS:,} cells. Cut it into parts.")
    filled = [row for row, cells in enumerate(sheet.rows) if any(cell.strip() for cell in cells)]
    if not filled:
        raise UserError(f"{sheet.name} has no rows under its header.")
    mark = _decimal_mark(sheet, filled, config)
    if trained is None:
        taken = [locate(name, names, f"data.ignore: {sheet.name}") for name in config.ignore]
    else:
        taken = [locate(name, names, f"Unlike the training data, {sheet.name}") for name in trained["columns"]]
    others = [index for index in range(len(names)) if index not in taken]
    clock = find_clock(
        sheet, filled, others, Habits(mark, config.day_first, trained["date_format"] if trained else None)
    )
    if clock is None:
        rows, grid = _undated_rows(sheet, filled), None
    else:
        rows, grid = _on_grid(
            sheet, _dated_rows(sheet, filled, clock), dict(zip(filled, clock.moments, strict=True)), clock
        )
        grid = _beside_training(grid, trained["step"]) if trained and trained["step"] else grid
    slots = np.arange(len(rows)) if grid is None else grid.slots
    candidates = taken if trained else [index for index in others if clock is None or index not in clock.columns]
    found = {}
    for index in candidates:
        if column := _read_column(sheet, index, rows, mark, config, is_required=trained is not None):
            found[index] = column
    if not found or len(found) > MOST_COLUMNS:
        raise UserError(f"{sheet.name} has {len(found)} columns of numbers, and needs 1 to {MOST_COLUMNS}.")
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


def _decimal_mark(sheet: Sheet, rows: list[int], config: SeriesDataConfig) -> str:
    if config.decimal:
        return "." if config.decimal == "point" else ","
    votes = numerals.marks_shown(cell.strip() for row in rows[:: 1 + len(rows) // 2000] for cell in sheet.rows[row])
    for doubtful, is_likely in (("?,", sheet.separator != ","), ("?.", sheet.separator == ";")):
        if votes[doubtful] and is_likely and not votes["."] + votes[","]:
            raise UserError(
                f"{sheet.name} has numbers like 1{doubtful[1]}234, which may be a thousand or about one. "
                "Name the decimal mark with data.decimal=point or comma."
            )
    return "," if votes[","] > votes["."] else "."


def _undated_rows(sheet: Sheet, filled: list[int]) -> list[int]:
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


def _beside_training(grid: Grid, trained_step: list[Any]) -> Grid:
    usual = replace(grid, unit=trained_step[0], step=trained_step[1])
    if len(grid.slots) > 1 and usual.describe() != grid.describe():
        log.warning(f"Rows are {grid.describe()} apart, and were {usual.describe()} apart in training.")
    return grid if len(grid.slots) > 1 else usual


def _dated_rows(sheet: Sheet, filled: list[int], clock: Clock) -> list[int]:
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


def _on_grid(sheet: Sheet, rows: list[int], moment_of: dict[int, int | None], clock: Clock) -> tuple[list[int], Grid]:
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


def _read_column(
    sheet: Sheet, index: int, rows: list[int], mark: str, config: SeriesDataConfig, is_required: bool
) -> tuple[NDArray[np.float64], Style] | None:
    """A column's values and their style, or None if it holds text or nothing."""
    name, texts = sheet.header[index].strip(), sheet.column(index, rows)
    parsed = {text: numerals.parse(text, mark) for text in set(texts)}
    markers = Counter(text for text in texts if text and math.isnan(parsed[text]))
    unusual = {text: count for text, count in markers.items() if text.lower() not in USUAL_MARKERS | {*config.missing}}
    values = np.array([parsed[text] for text in texts])
    numbers = [text for text, value in parsed.items() if not math.isnan(value)]
    is_numeric = np.isfinite(values).sum() > sum(unusual.values()) or len(numbers) > len(unusual)
    if not is_required and not is_numeric:
        return None
    misspelt = [text for text in unusual if numerals.is_number(text)]
    with_digits = [text for text in unusual if any(map(str.isdigit, text))]
    if odd := misspelt or with_digits[MOST_MARKERS:]:
        raise UserError(
            f"{sheet.place(rows[texts.index(odd[0])])}: '{odd[0]}' in the column '{name}' is not written like the "
            "table's other numbers. Correct it, or list it in data.missing."
        )
    if markers:
        # A cell such as <0.1 says something, which filling it would erase.
        tell = log.warning if with_digits else log.info
        tell(f"Gaps in '{name}' marked as: {', '.join(f'{text} ({n})' for text, n in markers.most_common(10))}")
    listed = [numerals.parse(text.strip(), one) for text in config.missing for one in {".", mark}]
    values[np.isin(values, listed)] = np.nan
    if not is_required and np.isnan(values).all():
        return None
    _warn_of_sentinels(name, values[np.isfinite(values)])
    if sheet.arrow is not None and str(sheet.arrow.schema.types[index]) in ("float", "double"):
        return values, Style(mark)
    return values, Style.of((text for text in numbers if parsed[text] not in listed), mark)


def _warn_of_sentinels(name: str, values: NDArray[np.float64]) -> None:
    """A round extreme that stands apart from all other values is more likely a code than a reading."""
    distinct = np.unique(values)
    if len(distinct) < 5:
        return
    for extreme, others in ((distinct[0], distinct[1:]), (distinct[-1], distinct[-2::-1])):
        count, is_apart = (
            int((values == extreme).sum()),
            abs(others[0] - extreme) > 20 * np.median(abs(np.diff(others))),
        )
        is_only_negative = extreme < -1 and others[0] >= 0
        if extreme in SENTINELS and (is_only_negative or (is_apart and (count > 1 or abs(extreme) > 9))):
            log.warning(f"'{name}' has {extreme:g} {count} times. If that means a gap, set data.missing=[{extreme:g}].")
