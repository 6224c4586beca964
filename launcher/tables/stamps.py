"""Dates and times of day as tables spell them, read and written again in the same spelling."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache

MICROSECONDS = 1_000_000
DAY = 86_400 * MICROSECONDS
EPOCH = date(1970, 1, 1)

_HOUR = r"(?P<hour>\d{1,2})"
_AFTER_HOUR = (
    r"(?P<colon>[:.])(?P<minute>\d\d)(?:(?P=colon)(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?P<half>[AaPp][Mm])?\s*(?P<zone>Z|UTC|[A-Z]{2,3}T|[+-]\d\d(?::?\d\d)?)?"
)
STAMP = re.compile(rf"(?P<date>.{{6,}}?)(?:(?:T|,?\s+){_HOUR}{_AFTER_HOUR})?")
TIME_OF_DAY = re.compile(_HOUR + _AFTER_HOUR)
TIME_OR_HOUR = re.compile(f"{_HOUR}(?:{_AFTER_HOUR})?")

_YEAR_FIRST = [f"%Y{mark}%m{mark}%d" for mark in "-/."] + ["%Y-%m", "%Y/%m"]
_NAMED = [
    spelling.replace("%b", month)
    for month in ("%b", "%B")
    for spelling in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%b %d, %Y", "%b %d %Y", "%Y-%b-%d", "%b %Y")
]
DAY_FIRST = [f"%d{mark}%m{mark}{year}" for year in ("%Y", "%y") for mark in "/.-"]
MONTH_FIRST = [f"%m{mark}%d{mark}{year}" for year in ("%Y", "%y") for mark in "/-"]
SHORT_YEAR_FIRST = ["%y-%m-%d", "%y/%m/%d"]
DATE_FORMATS = _YEAR_FIRST + DAY_FIRST + MONTH_FIRST + SHORT_YEAR_FIRST + _NAMED + ["%b-%y"]
COMPACT = "%Y%m%d"  # also a number, so only a column's name can tell


@lru_cache(maxsize=1024)
def day_number(text: str, date_format: str) -> int | None:
    """Days since 1970."""
    with suppress(ValueError):
        return (datetime.strptime(text, date_format).date() - EPOCH).days
    return None


def formats_of(dates: Iterable[str], formats: Iterable[str] = DATE_FORMATS) -> dict[str, int]:
    """How many of the dates each format reads, if any."""
    dates = [text for text in dates if re.search(r"\d\d", text) and len(text) < 20]
    counts = {one: sum(day_number(text, one) is not None for text in dates) for one in formats}
    return {one: count for one, count in counts.items() if count}


def looks_like_time(text: str) -> bool:
    if ":" in text and TIME_OF_DAY.fullmatch(text):
        return True
    return (match := STAMP.fullmatch(text)) is not None and bool(formats_of([match["date"]]))


def time_of_day(match: re.Match[str]) -> int:
    """Microseconds since midnight, by the clock on the wall."""
    if match["hour"] is None:
        return 0
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    seconds = (hour * 60 + int(match["minute"] or 0)) * 60 + int(match["second"] or 0)
    return seconds * MICROSECONDS + int((match["fraction"] or "").ljust(6, "0")[:6])


def zone_offset(match: re.Match[str]) -> int:
    """Microseconds ahead of UTC."""
    zone = (match["zone"] or "Z").replace(":", "")
    if zone[0] not in "+-":
        return 0
    return int(f"{zone[0]}1") * (int(zone[1:3]) * 60 + int(zone[3:] or 0)) * 60 * MICROSECONDS


def respell(example: re.Match[str], moment: int, date_format: str, is_unpadded: dict[str, bool]) -> str:
    """A stamp, or a time of day, like the example but at `moment` by the wall clock."""
    days, rest = divmod(moment, DAY)
    seconds, micro = divmod(rest, MICROSECONDS)
    hour, groups = seconds // 3600, example.groupdict()
    half = "AM" if hour < 12 else "PM"
    day = EPOCH + timedelta(days)
    if is_unpadded["date"]:
        date_format = date_format.replace("%d", str(day.day)).replace("%m", str(day.month))
    parts = {
        "date": day.strftime(date_format),
        "hour": f"{(hour - 1) % 12 + 1 if groups['half'] else hour:0{2 - is_unpadded['hour']}d}",
        "minute": f"{seconds // 60 % 60:02d}",
        "second": f"{seconds % 60:02d}",
        "fraction": f"{micro:06d}".ljust(len(groups["fraction"] or ""), "0")[: len(groups["fraction"] or "")],
        "half": half if (groups["half"] or "").isupper() else half.lower(),
    }
    text = example.string
    for name in reversed(parts):
        if groups.get(name) is not None:
            text = text[: example.start(name)] + parts[name] + text[example.end(name) :]
    return text
