"""Finds a table's time, in one column or in several, and writes the cells of a new moment."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

import numpy as np

from launcher import UserError, log

from . import numerals, stamps
from .grid import regularity
from .sheet import Sheet
from .stamps import DAY, MICROSECONDS, STAMP, TIME_OF_DAY

PROBES = 30
UNITS = ("year", "month", "day", "hour", "minute", "second")
COUNTER = re.compile(
    r"(|t|date|datetime|time|timestamp|step|index|idx|id|row|no|year|epoch|seconds?|unnamed: 0)( *[\[(_].*)?"
)


@dataclass
class Clock:
    """A moment is in microseconds since 1970, or in millionths of the unit of a column that counts."""

    columns: list[int]
    moments: list[int | None]  # for each of the rows asked about
    cells_at: Callable[[int], dict[int, str]]
    is_calendar: bool = True
    offset: int = 0  # of the last row's wall clock from its moment


def find_clock(sheet: Sheet, rows: Sequence[int], mark: str, day_first: bool | None) -> Clock | None:
    names = [name.strip().lower() for name in sheet.header]
    spread = rows[:: max(1, len(rows) // PROBES)]
    probes = [[text for text in sheet.column(index, spread) if text] for index in range(len(names))]

    def mostly(index: int, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(text)) for text in probes[index]) > len(probes[index])

    # 18.00 is a number too, unless its column's name says otherwise.
    times = [
        index
        for index, name in enumerate(names)
        if mostly(index, TIME_OF_DAY.fullmatch) and (name in ("time", "hour") or not mostly(index, numerals.is_number))
    ]
    for index, name in enumerate(names):
        formats = stamps.DATE_FORMATS + ([stamps.COMPACT] if "dat" in name else [])
        if index not in times and mostly(index, partial(_has_date, formats=formats)):
            has_own_time = any(match and match["hour"] for match in map(STAMP.fullmatch, probes[index]))
            return _spelt(sheet, rows, index, None if has_own_time or not times else times[0], formats, day_first)
    if {"year", "month"} <= set(names):
        return _in_parts(sheet, rows, {unit: names.index(unit) for unit in UNITS if unit in names})
    if len(names) > 1 and COUNTER.fullmatch(names[0]) and mostly(0, numerals.is_number):
        return _counted(sheet, rows, mark)
    return None


def _has_date(text: str, formats: list[str]) -> bool:
    return (match := STAMP.fullmatch(text)) is not None and bool(stamps.formats_of([match["date"]], formats))


def _spelt(
    sheet: Sheet, rows: Sequence[int], column: int, time_column: int | None, formats: list[str], day_first: bool | None
) -> Clock:
    date_texts = sheet.column(column, rows)
    time_texts = date_texts if time_column is None else sheet.column(time_column, rows)
    dates: list[str | None] = []
    examples: dict[int, re.Match[str]] = {}
    times, unpadded = [], {"date": False, "hour": False}
    for date_text, time_text in zip(date_texts, time_texts, strict=True):
        stamp = STAMP.fullmatch(date_text)
        time = stamp if time_column is None else TIME_OF_DAY.fullmatch(time_text)
        dates.append(stamp["date"] if stamp and time else None)
        times.append(stamps.time_of_day(time) - stamps.zone_offset(time) if time else 0)
        # Some writers leave out midnight's time, so the example of a spelling is the last that has one.
        if stamp and time and (time["hour"] or not examples) and any(map(str.isdigit, date_text)):
            examples = {column: stamp, column if time_column is None else time_column: time}
            unpadded["hour"] |= len(time["hour"] or "00") == 1
    distinct = list(dict.fromkeys(filter(None, dates)))
    unpadded["date"] = any(re.search(r"(?<!\d)\d(?!\d)", text) for text in distinct)
    unwanted = {True: stamps.MONTH_FIRST, False: stamps.DAY_FIRST, None: []}[day_first]
    likely = stamps.formats_of(distinct[:: max(1, len(distinct) // PROBES)], [f for f in formats if f not in unwanted])
    if not likely:
        raise UserError(f"The dates of {sheet.name}, such as {distinct[0]}, contradict data.day_first={day_first}.")

    def read(date_format: str) -> list[int | None]:
        days = {text: stamps.day_number(text, date_format) for text in distinct}
        return [
            None if (day := days.get(text or "")) is None else day * DAY + time
            for text, time in zip(dates, times, strict=True)
        ]

    readings = {date_format: read(date_format) for date_format in likely}
    date_format = _most_plausible(readings, f"{sheet.name}: dates such as {distinct[0]}")
    offset = stamps.zone_offset(examples[column if time_column is None else time_column])

    def cells_at(moment: int) -> dict[int, str]:
        return {
            index: stamps.respell(match, moment + offset, date_format, unpadded) for index, match in examples.items()
        }

    return Clock(list(examples), readings[date_format], cells_at, offset=offset)


def _most_plausible(readings: dict[str, list[int | None]], subject: str) -> str:
    """The format that reads the most rows and, of those that read as many, spaces them most evenly."""
    if len(readings) == 1:
        return next(iter(readings))
    known = {name: np.array([moment for moment in moments if moment is not None]) for name, moments in readings.items()}
    scores = {name: (len(moments), regularity(moments)) for name, moments in known.items()}
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] == scores[second] and readings[best] != readings[second]:
        if not np.array_equal(np.diff(known[best]), np.diff(known[second])):
            raise UserError(f"{subject} may have the day or the month first. Set data.day_first=true or false.")
        log.warning(f"{subject} are read with the day first. If that is wrong, set data.day_first=false.")
    return best


def _in_parts(sheet: Sheet, rows: Sequence[int], columns: dict[str, int]) -> Clock:
    def moments() -> Iterator[int | None]:
        for texts in zip(*(sheet.column(index, rows) for index in columns.values()), strict=True):
            try:
                parts = {"day": 1} | {unit: int(float(text)) for unit, text in zip(columns, texts, strict=True)}
                time = timedelta(
                    hours=parts.get("hour", 0), minutes=parts.get("minute", 0), seconds=parts.get("second", 0)
                )
                moment = datetime(parts["year"], parts["month"], parts["day"]) + time
                yield (moment - datetime(1970, 1, 1)) // timedelta(microseconds=1)
            except (ValueError, OverflowError):
                yield None

    def cells_at(moment: int) -> dict[int, str]:
        when = datetime(1970, 1, 1) + timedelta(microseconds=moment)
        return {index: str(getattr(when, unit)) for unit, index in columns.items()}

    return Clock(list(columns.values()), list(moments()), cells_at)


def _counted(sheet: Sheet, rows: Sequence[int], mark: str) -> Clock | None:
    """A first column that is named like time and rises, such as seconds or pandas' index."""
    texts = sheet.column(0, rows)
    values = np.array([numerals.parse(text, mark) for text in texts])
    known = values[np.isfinite(values)]
    if len(known) < 2 or np.mean(np.diff(known) > 0) < 0.9 or len(np.unique(known)) < len(known):
        return None
    style = numerals.Style.of((text for text, value in zip(texts, values, strict=True) if np.isfinite(value)), mark)
    scale = MICROSECONDS if np.abs(known).max() < 1e12 else 1  # milliseconds since 1970 would overflow
    moments = [round(value * scale) if np.isfinite(value) else None for value in values]
    return Clock([0], moments, lambda moment: {0: style.write(moment / scale, 1)}, is_calendar=False)
