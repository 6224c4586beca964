"""Finds a table's time, in one column or in several, and writes the cells of a new moment."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

import numpy as np

from launcher import UserError, log
from launcher.tables import Sheet, numerals, stamps
from launcher.tables.stamps import DAY, MICROSECONDS, STAMP, TIME_OF_DAY

from .grid import regularity

PROBES = 30
UNITS = {"year": "year", "yr": "year", "month": "month", "mo": "month", "day": "day", "dy": "day"}
UNITS |= {"hour": "hour", "hr": "hour", "minute": "minute", "mn": "minute", "second": "second"}
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
SURELY_TIME = re.compile(r"(date|datetime|time|timestamp|epoch)( *[\[(_].*)?")
PERHAPS_TIME = re.compile(r"(|t|step|index|idx|id|row|year|seconds?|unnamed: 0)( *[\[(_].*)?")


@dataclass
class Clock:
    """A moment is in microseconds since 1970, or in millionths of the unit of a column that counts."""

    columns: list[int]
    moments: list[int | None]  # for each of the rows asked about
    cells_at: Callable[[int], dict[int, str]]
    is_calendar: bool = True
    offset: int = 0  # of the last row's wall clock from its moment
    date_format: str | None = None


class Habits(NamedTuple):
    """What settles the spelling of a table's time where the table itself does not."""

    mark: str
    day_first: bool | None
    date_format: str | None  # that of the training data


def find_clock(sheet: Sheet, rows: Sequence[int], candidates: Sequence[int], habits: Habits) -> Clock | None:
    names = {index: sheet.header[index].strip().lower() for index in candidates}
    spread = rows[:: max(1, len(rows) // PROBES)]
    probes = {index: [text for text in sheet.column(index, spread) if text] for index in names}

    def mostly(index: int, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(text)) for text in probes[index]) > len(probes[index])

    def formats(index: int) -> list[str]:
        return stamps.DATE_FORMATS + ([stamps.COMPACT] if "dat" in names[index] else [])

    # 18.00 and 18 are numbers too, unless their column's name says otherwise.
    times = [
        index
        for index, name in names.items()
        if mostly(index, TIME_OF_DAY.fullmatch)
        and (name in ("time", "hour", "hr") or not mostly(index, numerals.is_number))
    ]
    times += [index for index, name in names.items() if UNITS.get(name) == "hour" and mostly(index, str.isdecimal)]
    dates = [
        index for index in names if index not in times and mostly(index, partial(_has_date, formats=formats(index)))
    ]
    if dates:
        date = max(dates, key=lambda index: len(set(probes[index])))  # another may tell when a sensor was installed
        has_own_time = any(match and match["hour"] for match in map(STAMP.fullmatch, probes[date]))
        return _spelt(sheet, rows, date, None if has_own_time or not times else times[0], formats(date), habits)
    parts = {UNITS[name]: index for index, name in names.items() if name in UNITS}
    if {"year", "month"} <= parts.keys():
        return _in_parts(sheet, rows, parts)
    if times and ":" in probes[times[0]][-1]:
        return _times_alone(sheet, rows, times[0])
    if len(sheet.header) > 1 and 0 in names and mostly(0, numerals.is_number):
        return _counted(sheet, rows, names[0], habits.mark)
    return None


def _has_date(text: str, formats: list[str]) -> bool:
    return (match := STAMP.fullmatch(text)) is not None and bool(stamps.formats_of([match["date"]], formats))


def _spelt(
    sheet: Sheet, rows: Sequence[int], column: int, time_column: int | None, formats: list[str], habits: Habits
) -> Clock:
    date_texts = sheet.column(column, rows)
    time_texts = date_texts if time_column is None else sheet.column(time_column, rows)
    dates: list[str | None] = []
    examples: dict[int, re.Match[str]] = {}
    times, unpadded = [], {"date": False, "hour": False}
    for date_text, time_text in zip(date_texts, time_texts, strict=True):
        stamp = STAMP.fullmatch(date_text)
        time = stamp if time_column is None else stamps.TIME_OR_HOUR.fullmatch(time_text)
        dates.append(stamp["date"] if stamp and time else None)
        times.append(stamps.time_of_day(time) - stamps.zone_offset(time) if time else 0)
        # Some writers leave out midnight's time, so the example of a spelling is the last that has one.
        if stamp and time and (time["hour"] or not examples) and any(map(str.isdigit, date_text)):
            examples = {column: stamp, column if time_column is None else time_column: time}
            unpadded["hour"] |= len(time["hour"] or "00") == 1
    distinct = list(dict.fromkeys(filter(None, dates)))
    unpadded["date"] = any(re.search(r"(?<!\d)\d(?!\d)", text) for text in distinct)
    unwanted = {True: stamps.MONTH_FIRST, False: stamps.DAY_FIRST, None: []}[habits.day_first]
    unwanted = unwanted and unwanted + stamps.SHORT_YEAR_FIRST
    likely = stamps.formats_of(distinct[:: max(1, len(distinct) // PROBES)], [f for f in formats if f not in unwanted])
    if not likely:
        raise UserError(
            f"The dates of {sheet.name}, such as {distinct[0]}, contradict data.day_first={habits.day_first}."
        )

    def read(date_format: str) -> list[int | None]:
        days = {text: stamps.day_number(text, date_format) for text in distinct}
        return [
            None if (day := days.get(text or "")) is None else day * DAY + time
            for text, time in zip(dates, times, strict=True)
        ]

    readings = {date_format: read(date_format) for date_format in likely}
    date_format = _most_plausible(readings, habits.date_format, f"{sheet.name}: dates such as {distinct[0]}")
    offset = stamps.zone_offset(examples[column if time_column is None else time_column])

    def cells_at(moment: int) -> dict[int, str]:
        return {
            index: stamps.respell(match, moment + offset, date_format, unpadded) for index, match in examples.items()
        }

    return Clock(list(examples), readings[date_format], cells_at, offset=offset, date_format=date_format)


def _most_plausible(readings: dict[str, list[int | None]], usual: str | None, subject: str) -> str:
    """The format that reads the most rows and, of those that read as many, keeps them in order and even."""
    if len(readings) == 1:
        return next(iter(readings))
    known = {name: np.array([moment for moment in moments if moment is not None]) for name, moments in readings.items()}
    scores = {
        name: (len(moments), len(set(np.diff(moments) > 0)) < 2, regularity(moments), name == usual)
        for name, moments in known.items()
    }
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] == scores[second] and readings[best] != readings[second]:
        if not np.array_equal(np.diff(known[best]), np.diff(known[second])):
            raise UserError(f"{subject} may have the day or the month first. Set data.day_first=true or false.")
        log.warning(f"{subject} are read with the day first. If that is wrong, set data.day_first=false.")
    return best


def _times_alone(sheet: Sheet, rows: Sequence[int], column: int) -> Clock:
    """A time of day that falls by more than half a day has passed midnight."""
    matches = [TIME_OF_DAY.fullmatch(text) for text in sheet.column(column, rows)]
    known = [match for match in matches if match]
    times = np.array([stamps.time_of_day(match) for match in known])
    moments = iter((times + DAY * np.cumsum(np.diff(times, prepend=times[0]) < -DAY // 2)).tolist())
    unpadded = {"date": False, "hour": any(len(match["hour"]) == 1 for match in known)}

    def cells_at(moment: int) -> dict[int, str]:
        return {column: stamps.respell(known[-1], moment, "", unpadded)}

    return Clock([column], [next(moments) if match else None for match in matches], cells_at, is_calendar=False)


def _part(text: str) -> int:
    return MONTHS.index(text[:3].lower()) + 1 if text[:1].isalpha() else int(float(text))


def _in_parts(sheet: Sheet, rows: Sequence[int], columns: dict[str, int]) -> Clock:
    has_month_names = sheet.column(columns["month"], rows[-1:])[0].isalpha()

    def moments() -> Iterator[int | None]:
        for texts in zip(*(sheet.column(index, rows) for index in columns.values()), strict=True):
            try:
                parts = {"day": 1} | {unit: _part(text) for unit, text in zip(columns, texts, strict=True)}
                time = timedelta(
                    hours=parts.get("hour", 0), minutes=parts.get("minute", 0), seconds=parts.get("second", 0)
                )
                moment = datetime(parts["year"], parts["month"], parts["day"]) + time
                yield (moment - datetime(1970, 1, 1)) // timedelta(microseconds=1)
            except (ValueError, OverflowError):
                yield None

    def cells_at(moment: int) -> dict[int, str]:
        when = datetime(1970, 1, 1) + timedelta(microseconds=moment)
        cells = {index: str(getattr(when, unit)) for unit, index in columns.items()}
        return cells | ({columns["month"]: f"{when:%b}"} if has_month_names else {})

    return Clock(list(columns.values()), list(moments()), cells_at)


def _counted(sheet: Sheet, rows: Sequence[int], name: str, mark: str) -> Clock | None:
    """A first column of numbers that is named like time, such as seconds or pandas' index."""
    texts = sheet.column(0, rows)
    values = np.array([numerals.parse(text, mark) for text in texts])
    known = values[np.isfinite(values)]
    is_steady = len(known) > 1 and abs(np.sign(np.diff(known)).mean()) == 1
    if not SURELY_TIME.fullmatch(name) and not (PERHAPS_TIME.fullmatch(name) and is_steady):
        return None
    style = numerals.Style.of((text for text, value in zip(texts, values, strict=True) if np.isfinite(value)), mark)
    scale = MICROSECONDS if np.abs(known).max() < 1e12 else 1  # milliseconds since 1970 would overflow
    moments = [round(value * scale) if np.isfinite(value) else None for value in values]
    return Clock([0], moments, lambda moment: {0: style.write(moment / scale, 1)}, is_calendar=False)
