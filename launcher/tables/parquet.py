"""Parquet files as sheets. A column keeps its type, and a cell that is not set keeps its bits."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import pyarrow as pa
from pyarrow import compute, parquet

from ..errors import UserError
from .sheet import MOST_CELLS, Line, Sheet, sample_name


def read_parquet(path: Path) -> Sheet:
    try:
        file = parquet.ParquetFile(path)
        if file.metadata.num_rows * file.metadata.num_columns > MOST_CELLS:
            raise UserError(f"{path} has more than {MOST_CELLS:,} cells. Cut it into parts.")
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None
    rows = [list(cells) for cells in zip(*map(_as_text, table.columns), strict=True)]
    return Sheet(str(path), table.column_names, rows, arrow=table)


def write_parquet(
    sheet: Sheet, path: Path, lines: Iterable[Line], readers: Mapping[int, Callable[[str], float]], with_sample: bool
) -> None:
    """`readers` give the values of the columns of numbers, for a sheet that came from text."""
    lines = list(lines)
    rows = pa.array([line.row for line in lines], pa.int64())
    names = [sample_name(sheet.header)] * with_sample + sheet.header
    columns = [pa.array([line.sample for line in lines])] * with_sample
    for index in range(len(sheet.header)):
        texts = [line.cells.get(index) for line in lines]
        if sheet.arrow is not None:
            columns.append(_with_cells(sheet.arrow.column(index).take(rows).combine_chunks(), texts))
            continue
        own = [*sheet.column(index, range(len(sheet.rows))), ""]
        cells = [
            own[-1 if line.row is None else line.row] if text is None else text
            for line, text in zip(lines, texts, strict=True)
        ]
        values = list(map(readers[index], cells)) if index in readers else [cell or None for cell in cells]
        columns.append(pa.array(values, from_pandas=True))
    table = pa.table(columns, names=names)
    is_same_table = sheet.arrow is not None and not with_sample
    parquet.write_table(table.replace_schema_metadata(sheet.arrow.schema.metadata) if is_same_table else table, path)


def _as_text(column: pa.ChunkedArray) -> list[str]:
    try:
        return column.cast(pa.string()).fill_null("").to_pylist()
    except pa.ArrowException:  # lists, structs and bytes, which only pass through
        return ["" if value is None else str(value) for value in column.to_pylist()]


def _with_cells(column: pa.Array, texts: list[str | None]) -> pa.Array:
    if all(text is None for text in texts):
        return column
    changes = pa.array(texts, pa.string())
    if pa.types.is_duration(column.type):
        changes = changes.cast(pa.int64())
    try:
        return compute.if_else(changes.is_valid(), changes.cast(column.type), column)
    except pa.ArrowException:  # such as 256 for a byte, or any value for a column of nulls
        return compute.if_else(changes.is_valid(), changes.cast(pa.float64()), column.cast(pa.float64()))
