"""Writes the user's table with its gaps filled, and tables of generated series."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from launcher.tables import Line, Sheet, numerals
from launcher.tables.numerals import Style

from .formats import Table
from .series import Floats


class Layout:
    """The rows of an output: all of the input's in their order, any that it left out, and any that follow it."""

    def __init__(self, table: Table, add_rows: bool, horizon: int, resolution: Floats) -> None:
        self.table, self.resolution = table, resolution
        slots = len(table.values)
        self.gaps = np.pad(np.isnan(table.values), ((0, horizon), (0, 0)), constant_values=True)
        self.moments = None if table.grid is None else table.grid.moments_at(np.arange(slots + horizon))
        row_of = {slot: row for row, slot in table.slot_of.items()}
        is_newest_first, last_row = row_of[0] > row_of[slots - 1], max(table.slot_of)
        self.rows: list[tuple[int | None, int | None]] = []  # the sheet's row, and the slot
        for row in range(len(table.sheet.rows)):
            slot = end = table.slot_of.get(row, slots)
            while add_rows and end + 1 < slots and end + 1 not in row_of:
                end += 1
            group = [(row, table.slot_of.get(row)), *((None, absent) for absent in range(slot + 1, end + 1))]
            self.rows += reversed(group) if is_newest_first else group
            if row == last_row:
                self.rows += [(None, future) for future in range(slots, slots + horizon)]

    def filled(self, values: Floats, sample: int | None = None) -> Iterator[Line]:
        styles = self.table.styles

        def cells(slot: int) -> dict[int, str]:
            columns = np.flatnonzero(self.gaps[slot]).tolist()
            return {column: styles[column].write(values[slot, column], self.resolution[column]) for column in columns}

        return self._lines(cells, sample)

    def flags(self) -> Iterator[Line]:
        return self._lines(lambda slot: {c: str(int(gap)) for c, gap in enumerate(self.gaps[slot])}, None)

    def _lines(self, cells_of: Callable[[int], dict[int, str]], sample: int | None) -> Iterator[Line]:
        table = self.table
        for row, slot in self.rows:
            if slot is not None:
                cells = {table.indices[column]: text for column, text in cells_of(slot).items()}
                if row is None and table.clock is not None and self.moments is not None:
                    cells |= table.clock.cells_at(int(self.moments[slot]))
                yield Line(row, cells, sample)
            elif sample is None:
                yield Line(row, {})

    def write(self, path: Path, lines: Iterable[Line], with_sample: bool = False) -> None:
        marks = {index: style.mark for index, style in zip(self.table.indices, self.table.styles, strict=True)}
        write_lines(self.table.sheet, path, lines, marks, with_sample, self.table.slot_of)


def write_generated(
    path: Path, sheet: Sheet, mark: str, values: Floats, resolution: Floats, exact: Mapping[tuple[int, int], float]
) -> None:
    """`values` is (count, rows, columns), and `exact` holds cells to write with all their digits."""
    style = Style(mark)

    def text(value: float, row: int, column: int) -> str:
        given = exact.get((row, column))
        return style.write(value, resolution[column]) if given is None else repr(given).replace(".", mark)

    lines = (
        Line(None, {column: text(value, row, column) for column, value in enumerate(cells)}, sample)
        for sample, series in enumerate(values)
        for row, cells in enumerate(series.tolist())
    )
    write_lines(sheet, path, lines, dict.fromkeys(range(values.shape[2]), mark), True, {})


def write_lines(
    sheet: Sheet,
    path: Path,
    lines: Iterable[Line],
    marks: Mapping[int, str],
    with_sample: bool,
    readings: Mapping[int, int],
) -> None:
    """`marks` has the decimal mark of each column of numbers, and `readings` the sheet's rows that hold any."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        readers = {index: partial(numerals.parse, mark=mark) for index, mark in marks.items()}
        kept = (line for line in lines if line.row is None or line.row in readings or sheet.arrow is not None)
        sheet.write_parquet(path, kept, readers, with_sample)
        return
    # The input's separator stays, unless the output's suffix asks for the other kind of file.
    is_other_kind = suffix == ".csv" and Path(sheet.name).suffix.lower() == ".tsv"
    comma = ";" if "," in marks.values() else ","
    is_tabbed = suffix == ".tsv" and Path(sheet.name).suffix.lower() != ".tsv"
    sheet.write_text(path, lines, "\t" if is_tabbed else comma if is_other_kind else sheet.separator, with_sample)
