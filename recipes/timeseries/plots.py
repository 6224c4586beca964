"""Pictures of filled and of generated series."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from launcher import new_figure, set_title

from .controls import Control
from .series import Floats

MOST_PANELS, MOST_ROWS, MOST_SERIES = 8, 300, 6
SEEN, FILLED = "#1f3b57", "#e4572e"


def draw_filled(
    names: list[str], time: np.ndarray, given: Floats, bands: Floats, level: float, is_forecast: bool
) -> Figure:
    """`bands` is the lower edge, the centre and the upper edge. Of a long table, a stretch with gaps is shown."""
    gaps = np.isnan(given)
    if is_forecast:
        horizon = int(np.argmin(gaps[::-1].all(1)))
        rows = slice(-min(len(given), max(4 * horizon, 60)), None)
    else:
        # Where gaps and readings alternate most, there is the most to see.
        changes = np.concatenate([[0], (gaps[1:] != gaps[:-1]).sum(1).cumsum()])
        start = int((changes[MOST_ROWS - 1 :] - changes[: 1 - MOST_ROWS]).argmax()) if len(given) > MOST_ROWS else 0
        rows = slice(min(start + 20, max(len(given) - MOST_ROWS, 0)), start + 20 + MOST_ROWS)
    columns = np.sort(np.argsort(~gaps[rows].any(0), kind="stable")[:MOST_PANELS])
    figure, panels = _panels([names[column] for column in columns], len(names), len(time[rows]), len(time))
    for axes, column in zip(panels, columns, strict=True):
        is_gap, (lower, centre, upper) = gaps[rows, column], bands[:, rows, column]
        is_near = np.convolve(is_gap, np.ones(3))[1:-1] > 0  # so that a filled part joins the readings beside it
        axes.plot(time[rows], given[rows, column], color=SEEN, linewidth=1, marker=".", markersize=2, label="seen")
        axes.plot(time[rows], np.where(is_near, centre, np.nan), color=FILLED, linewidth=1.2, label="filled", zorder=1)
        axes.fill_between(
            time[rows], lower, upper, is_near, color=FILLED, alpha=0.25, lw=0, label=f"{level:.0%} interval"
        )
    if time.dtype.kind == "M":
        panels[-1].xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    return figure


def draw_generated(names: list[str], values: Floats, controls: list[Control]) -> Figure:
    steered = {control.column for control in controls}
    columns = sorted(sorted(range(len(names)), key=lambda column: column not in steered)[:MOST_PANELS])
    figure, panels = _panels([names[column] for column in columns], len(names), 0, 0)
    for axes, column in zip(panels, columns, strict=True):
        axes.plot(values[:MOST_SERIES, :, column].T, linewidth=0.9)
        for control in controls:
            if control.column == column:
                axes.plot([control.rows[0], control.rows[-1]], [control.mean] * 2, "k.-", markersize=9)
    panels[-1].set_xlabel("row")
    return figure


def _panels(names: list[str], columns: int, shown_rows: int, rows: int) -> tuple[Figure, list[Axes]]:
    figure = new_figure(11, 0.9 + 1.5 * len(names))
    panels = list(figure.subplots(len(names), sharex=True, squeeze=False)[:, 0])
    for axes, name in zip(panels, names, strict=True):
        set_title(axes, name, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.005)
    parts = {"rows": (shown_rows, rows), "columns": (len(names), columns)}
    shown = [f"{some:,} of {whole:,} {noun}" for noun, (some, whole) in parts.items() if some < whole]
    figure.suptitle(", ".join(shown) or " ", x=0.01, ha="left", fontsize=9, color="grey")
    return figure, panels
