"""A table of places: x and y, or latitude and longitude, beside any other columns."""

import csv
import re
from pathlib import Path

import numpy as np

from launcher import UserError, log
from launcher.tables import Line, Sheet, numerals, read_sheet

from .distances import GLOBE, PLANE, Floats, Metric, Tour
from .instance import LARGEST, Instance, refuse_too_many

SUFFIXES = (".csv", ".tsv", ".parquet")
AXES = {
    GLOBE: ({"lat", "latitude"}, {"lon", "lng", "long", "longitude"}),
    PLANE: ({"x", "xcoord", "easting"}, {"y", "ycoord", "northing"}),
}


class Places(list[Instance]):
    """One instance, and the table that it came from."""

    def __init__(self, path: Path) -> None:
        self.sheet = sheet = read_sheet(path)
        self.rows = [row for row, cells in enumerate(sheet.rows) if any(map(str.strip, cells))]
        if not self.rows:
            raise UserError(f"{path} has no cities.")
        refuse_too_many(len(self.rows), str(path))
        rule, columns = _named_columns(sheet) if sheet.has_header else (PLANE, _bare_columns(sheet, self.rows))
        limits = (90, 360) if rule == GLOBE else (LARGEST, LARGEST)
        mark = _decimal_mark(sheet, [cell for column in columns for cell in sheet.column(column, self.rows)])
        values = np.stack([self._numbers(*pair, mark) for pair in zip(columns, limits, strict=True)], axis=1)
        super().__init__([Instance(path.stem, Metric(rule, np.radians(values) if rule == GLOBE else values))])

    def write(self, path: Path, tour: Tour) -> None:
        separator = "," if self.sheet.name.lower().endswith(".tsv") else self.sheet.separator
        self.sheet.write_text(path, (Line(self.rows[city], {}) for city in tour), separator, with_sample=False)

    def _numbers(self, column: int, limit: float, mark: str) -> Floats:
        cells = self.sheet.column(column, self.rows)
        values = np.array([numerals.parse(cell, mark) for cell in cells])
        if len(wrong := np.flatnonzero(~(np.abs(values) <= limit))):
            place, name = self.sheet.place(self.rows[wrong[0]]), self.sheet.header[column].strip()
            wanted = "a finite number" if limit == LARGEST else f"decimal degrees from -{limit} to {limit}"
            raise UserError(f"{place}: {name} is '{cells[wrong[0]]}', and must be {wanted}.")
        return values


def write_cities(path: Path, instance: Instance, tour: Tour) -> None:
    """For an instance that came from no table."""
    values = instance.metric.values
    names = ["x", "y"] if instance.is_planar else ["latitude", "longitude"] if instance.is_geographic else []
    values = values if instance.is_planar else np.degrees(values[:, : len(names)]).round(6)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["city", *names], *([city + 1, *values[city].tolist()] for city in tour)])


def _named_columns(sheet: Sheet) -> tuple[int, list[int]]:
    words = [re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) for name in sheet.header]
    for rule, axes in AXES.items():
        whole = [[column for column, name in enumerate(words) if " ".join(name) in axis] for axis in axes]
        found = (
            whole if all(whole) else [[column for column, name in enumerate(words) if axis & {*name}] for axis in axes]
        )
        if all(found) and found[0] != found[1]:
            names = [sheet.header[column].strip() for columns in found for column in columns]
            if len(names) > 2:
                raise UserError(f"{sheet.name} has several columns of coordinates: {', '.join(names)}. Keep two.")
            log.info(f"Cities are at {' and '.join(names)}" + (", and lengths in km." if rule == GLOBE else "."))
            return rule, [found[0][0], found[1][0]]
    raise UserError(
        f"{sheet.name} needs columns named x and y, or latitude and longitude, and has: {', '.join(sheet.header)}."
    )


def _bare_columns(sheet: Sheet, rows: list[int]) -> list[int]:
    cells = [sheet.column(column, rows) for column in range(len(sheet.header))]
    columns = [column for column, texts in enumerate(cells) if 2 * sum(map(numerals.is_number, texts)) >= len(rows)]
    numberings = [list(map(str, range(first, first + len(rows)))) for first in (0, 1)]
    if len(columns) == 3 and cells[columns[0]] in numberings:
        del columns[0]
    if len(columns) != 2:
        raise UserError(f"{sheet.name} has {len(columns)} columns of numbers. Add a header that names x and y.")
    log.warning(
        f"{sheet.name} has no header, so its numbers are taken as x and y. For degrees, add: latitude,longitude"
    )
    return columns


def _decimal_mark(sheet: Sheet, cells: list[str]) -> str:
    votes = numerals.marks_shown(cells)
    if votes[","] or votes["."]:
        return "," if votes[","] > votes["."] else "."
    if votes["?,"] and sheet.separator != ";":
        raise UserError(
            f"{sheet.name} has numbers such as 1,234, whose comma may group digits or mark decimals. Use points."
        )
    return "," if votes["?,"] else "."
