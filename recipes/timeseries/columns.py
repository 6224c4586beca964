"""Which columns of a sheet hold numbers, and which of their cells are gaps."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from launcher import UserError, log
from launcher.tables import Sheet, numerals
from launcher.tables.numerals import USUAL_MARKERS, Style

from .config import SeriesDataConfig

MOST_MARKERS = 10  # kinds of them with a digit, in a column; more would be numbers in a spelling that we cannot read
VOTING_ROWS, VOTING_CELLS = 2000, 500_000  # at most, that decide the decimal mark
LARGE_CODES = (99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 32767, 1e20, 1e30)
SENTINELS = {-1, -9, -99, -100, -200, -32768, 65535, *LARGE_CODES, *(-value for value in LARGE_CODES)}


def decimal_mark(sheet: Sheet, rows: list[int], config: SeriesDataConfig) -> str:
    if config.decimal:
        return "." if config.decimal == "point" else ","
    stride = 1 + max(len(rows) // VOTING_ROWS, len(rows) * len(sheet.header) // VOTING_CELLS)
    votes = numerals.marks_shown(cell.strip() for row in rows[::stride] for cell in sheet.rows[row])
    for doubtful, is_likely in (("?,", sheet.separator != ","), ("?.", sheet.separator == ";")):
        if votes[doubtful] and is_likely and not votes["."] + votes[","]:
            raise UserError(
                f"{sheet.name} has numbers like 1{doubtful[1]}234, which may be a thousand or about one. "
                "Name the decimal mark with data.decimal=point or comma."
            )
    return "," if votes[","] > votes["."] else "."


def read_column(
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
