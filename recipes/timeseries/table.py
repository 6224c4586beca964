"""A user's table as a series: its columns of numbers on an even grid of time, with NaN in every gap."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from launcher import UserError, log

from . import numerals
from .clock import Clock, find_clock
from .config import SeriesDataConfig
from .grid import Grid
from .numerals import USUAL_MARKERS, Style
from .series import Series, calendar_of
from .sheet import Sheet, read_sheet

MOST_COLUMNS = 256
MOST_CELLS = 20_000_000
MOST_SLOTS_PER_ROW = 20
MOST_MARKERS = 10  # kinds of them with a digit, in a column; more would be numbers in a spelling that we cannot read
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

    def series(self, extra_rows: int = 0) -> Series:
        values = np.pad(self.values, ((0, extra_rows), (0, 0)), constant_values=np.nan)
        if self.clock is None or self.grid is None or not self.clock.is_calendar:
            return Series(values, calendar_of(None, len(values)))
        return Series(
            values, calendar_of(self.grid.moments_at(np.arange(len(values))) + self.clock.offset, len(values))
        )


def read_table(path: Path, config: SeriesDataConfig, wanted: Sequence[str] | None = None) -> Table:
    """With the `wanted` columns, in that order, or with all that hold numbers."""
    return to_table(read_sheet(path), config, wanted)


def to_table(sheet: Sheet, config: SeriesDataConfig, wanted: Sequence[str] | None = None) -> Table:
    names = unique_names(sheet.header)
    if len(names) * len(sheet.rows) > MOST_CELLS:
        raise UserError(f"{sheet.name} has more than {MOST_CELLS:,} cells. Cut it into parts.")
    filled = [row for row, cells in enumerate(sheet.rows) if any(cell.strip() for cell in cells)]
    if not filled:
        raise UserError(f"{sheet.name} has no rows under its header.")
    mark = _decimal_mark(sheet, filled, config)
    clock = find_clock(sheet, filled, mark, config.day_first)
    rows, grid = _undated_rows(sheet, filled) if clock is None else _dated_rows(sheet, filled, clock), None
    if clock is not None:
        rows, grid = _on_grid(sheet, rows, dict(zip(filled, clock.moments, strict=True)), clock)
    slots = np.arange(len(rows)) if grid is None else grid.slots
    if wanted is None:
        ignored = [locate(name, names, f"data.ignore: {sheet.name}") for name in config.ignore]
        candidates = [index for index in range(len(names)) if index not in ignored + (clock.columns if clock else [])]
    else:
        candidates = [locate(name, names, f"The model was trained with other columns: {sheet.name}") for name in wanted]
    found = {}
    for index in candidates:
        if column := _read_column(sheet, index, rows, mark, config, is_required=wanted is not None):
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
    if votes["?"] and not votes["."] + votes[","] and sheet.separator != ",":
        raise UserError(f"{sheet.name} has numbers like 1,234. Set data.decimal=comma, or point if that is a thousand.")
    return "," if votes[","] > votes["."] else "."


def _undated_rows(sheet: Sheet, filled: list[int]) -> list[int]:
    """With no time to say otherwise, a row of empty cells is a gap; a blank line is one only if it could be a cell."""

    def is_reading(row: int) -> bool:
        cells = [cell.strip() for cell in sheet.rows[row]]
        return any(map(numerals.is_number, cells)) or all(cell.lower() in USUAL_MARKERS for cell in cells)

    first = next((row for row in range(filled[-1] + 1) if sheet.rows[row] and is_reading(row)), 0)
    is_single = len(sheet.header) == 1
    end = len(sheet.rows) if sheet.arrow is not None else filled[-1] + 1
    while is_single and end < len(sheet.rows) and sheet.rows[end]:  # pandas writes such a gap as ""
        end += 1
    return [
        row for row in range(first, end) if is_single or len(sheet.rows[row]) > 1 or "".join(sheet.rows[row]).strip()
    ]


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
    is_numeric = np.isfinite(values).sum() > sum(unusual.values()) or len(numbers) > 3 * len(unusual)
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
