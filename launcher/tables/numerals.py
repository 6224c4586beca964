"""Numbers as tables spell them: with a decimal point or comma, and perhaps with grouped digits."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

USUAL_MARKERS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "--", "?", ".", "missing"}
SIGNIFICANT_DIGITS = 7

_SPACES = " '\u2019"
_NEGATIVE = re.compile(r"\((.*)\)|(.*\d)-|\u2212(.*)")  # as accountants and typesetters write it
_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_TO_PYTHON = {mark: str.maketrans({mark: ".", **dict.fromkeys(group + _SPACES)}) for mark, group in (".,", ",.")}


def plain(text: str) -> str:
    """With ordinary digits, spaces and sign."""
    text = unicodedata.normalize("NFKC", text)
    return "-" + "".join(match.groups("")) if (match := _NEGATIVE.fullmatch(text)) else text


def parse(text: str, mark: str) -> float:
    """The value of a stripped cell, or NaN if it is no finite number."""
    value = float(text.translate(_TO_PYTHON[mark])) if _PATTERNS[mark].fullmatch(text := plain(text)) else math.nan
    return value if math.isfinite(value) else math.nan


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(plain(text)) for pattern in _PATTERNS.values())


def marks_shown(cells: Iterable[str]) -> Counter[str]:
    """How many cells can be read with only one of the decimal marks; under "?," and "?.", how many with either."""
    votes: Counter[str] = Counter()
    for text in map(plain, cells):
        if "," in text or "." in text:
            fitting = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text)]
            votes[("?," if "," in text else "?.") if len(fitting) == 2 else "".join(fitting)] += 1
    return votes


@dataclass(frozen=True)
class Style:
    """How to write a new number so that it looks like those of its column."""

    mark: str = "."
    decimals: int | None = None  # the most that the column shows

    @classmethod
    def of(cls, numbers: Iterable[str], mark: str) -> "Style":
        decimals = [None if "e" in text.lower() else len(text.partition(mark)[2]) for text in map(plain, numbers)]
        return cls(mark, None if None in decimals else max(filter(None, decimals), default=0) if decimals else None)

    def write(self, value: float, resolution: float) -> str:
        """Shows no more decimals than the column, nor many more than a change of size `resolution` needs."""
        needed = max(0, SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(resolution)))
        decimals = needed if self.decimals is None else min(self.decimals, needed)
        text = f"{round(value, decimals) + 0.0:.{decimals}f}"
        return (text.rstrip("0").rstrip(".") if decimals and self.decimals != decimals else text).replace(
            ".", self.mark
        )
