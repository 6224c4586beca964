"""`launcher sample`: the four tasks."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from launcher import log, require_at_most, share
from launcher.tables import MOST_CELLS, Sheet

from . import filling
from .config import SampleConfig
from .controls import read_controls, steer
from .data import Scaler
from .filler import Filler
from .formats import Table
from .series import Floats
from .writing import Layout, write_generated

SERIES_PER_JOB = 64


def fill_table(
    filler: Filler, scaler: Scaler, table: Table, config: SampleConfig, output: Path, rng: Generator
) -> None:
    horizon = (config.horizon or filler.sampler.window // 2) if config.task == "forecast" else 0
    copies = config.draws if config.keep_draws else 1
    _require_room((len(table.values) + horizon) * len(table.names) * copies, "sample.horizon or sample.draws")
    if horizon and table.clock is None and len(table.indices) < len(table.sheet.header):
        log.warning(f"No time was recognised in {table.sheet.name}, so only the series' columns go on in new rows.")
    given, is_picture = table.series(horizon), output.suffix.lower() == ".png"
    floor = scaler.floor(given.values)
    filler, scaled = replace(filler, floor=(floor - scaler.mean) / scaler.std, shared=True), scaler.scaled(given)
    centre, spread = filler.estimate(scaled, rng)
    width = filler.calibrate(config.level, horizon) if config.intervals or is_picture else 0
    lower, filled, upper = bands = scaler.unscaled(centre + np.multiply.outer([-width, 0, width], spread), floor)
    if is_picture:
        from .plots import draw_filled

        time = _time_axis(table, len(given))
        draw_filled(table.names, time, given.values, bands, config.level, bool(horizon)).savefig(output)
        output = output.with_suffix(".csv")  # of the tables beside it

    layout = Layout(table, config.add_rows, horizon, scaler.resolution)
    if not is_picture:
        layout.write(output, layout.filled(filled))
    beside = {"lower": layout.filled(lower), "upper": layout.filled(upper)} if config.intervals else {}
    if config.flags:
        beside["flags"] = layout.flags()
    if config.keep_draws:
        draws = scaler.unscaled(filling.draw(filler.sampler, scaled, config.draws, filler.floor, rng), floor)
        beside["draws"] = chain(*(layout.filled(draw, sample) for sample, draw in enumerate(draws)))
    for name, lines in beside.items():
        layout.write(path := output.with_suffix(f".{name}{output.suffix}"), lines, with_sample=name == "draws")
        log.info(f"Wrote {path.name} beside the output")
    slots = [slot for _, slot in layout.rows if slot is not None]
    log.info(f"Filled {layout.gaps[slots].sum():,} cells")
    if absent := len(given) - len(slots):
        log.info(f"The input leaves out {absent:,} timestamps. To write rows for them, set sample.add_rows=true.")


def generate(
    filler: Filler,
    scaler: Scaler,
    covariance: Floats,
    facts: dict[str, Any],
    config: SampleConfig,
    output: Path,
    seed: int,
) -> None:
    names, length, floor = facts["columns"], config.length or filler.sampler.window, scaler.floor()
    _require_room(config.count * length * len(names), "sample.count or sample.length")
    controls = read_controls(Path(config.controls).expanduser(), names, length, floor) if config.controls else []

    def draw(first: int) -> Floats:
        return filler.generate(min(SERIES_PER_JOB, config.count - first), length, seed, first)

    free = scaler.unscaled(np.concatenate(share(draw, range(0, config.count, SERIES_PER_JOB), "Generating")), floor)
    covariance = covariance * np.outer(scaler.std, scaler.std)
    covariance[0] += np.diag(1e-9 * scaler.resolution**2)  # so that even a constant column can be steered
    values = steer(free, controls, covariance, floor)
    if output.suffix.lower() == ".png":
        from .plots import draw_generated

        draw_generated(names, values, controls).savefig(output)
        return
    anchors = {(one.rows[0], one.column): one.mean for one in controls if len(one.rows) == 1 and one.weight == 1}
    sheet = Sheet("generated.tsv" if facts["separator"] == "\t" else "generated.csv", names, [], facts["separator"])
    write_generated(output, sheet, facts["decimal_mark"], values, scaler.resolution, anchors)


def _require_room(cells: int, keys: str) -> None:
    require_at_most(MOST_CELLS, cells, "cells", "The output", f"Lower {keys}.")


def _time_axis(table: Table, rows: int) -> np.ndarray:
    if table.grid is None or table.clock is None or not table.clock.is_calendar:
        return np.arange(rows)
    return (table.grid.moments_at(np.arange(rows)) + table.clock.offset).astype("datetime64[us]")
