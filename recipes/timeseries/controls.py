"""Steers generated series to anchors and to sums or means over segments.

A free series is moved as a Gaussian process with the training data's covariance would be by observing the controls.
So the change spreads to nearby rows and related columns in the way that the data's own changes do.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from launcher import UserError, read_yaml

from .formats import locate
from .series import Floats

MOST_CONTROLS = 1000
MOST_GAINS = 50_000_000
SMOOTH_ROUNDS, MOST_ROUNDS = 20, 5000
KEYS = {"anchors": {"row", "column", "value", "weight"}, "segments": {"rows", "column", "sum", "mean", "weight"}}


class Control(NamedTuple):
    """The mean of a column over some rows."""

    label: str
    rows: range
    column: int
    mean: float  # in the data's units
    weight: float


def autocovariance(complete: Floats, lags: int) -> Floats:
    """Of each column at a row with each column `lag` rows before, (lags, columns, columns), fading to zero."""
    centred, share = complete - complete.mean(0), np.arange(lags) / lags
    # Bohman's taper, unlike a cut, leaves a valid covariance.
    taper = (1 - share) * np.cos(np.pi * share) + np.sin(np.pi * share) / np.pi
    products = [centred[lag:].T @ centred[: len(centred) - lag] for lag in range(lags)]
    return taper[:, None, None] * np.stack(products) / len(centred)


def read_controls(path: Path, names: list[str], length: int, floor: Floats) -> list[Control]:
    if not path.is_file():
        raise UserError(f"sample.controls: {path} does not exist.")
    document = _lower_keys(read_yaml(path), set(KEYS), str(path))
    controls = [
        _control(f"{path}: {kind}[{number}]", kind, entry, names, length)
        for kind, entries in document.items()
        for number, entry in enumerate(entries if isinstance(entries, list) else [entries] if entries else [])
    ]
    if not 0 < len(controls) <= min(MOST_CONTROLS, MOST_GAINS // (length * len(names))):
        raise UserError(f"{path} has {len(controls)} controls, and needs at least one, and fewer for a longer series.")
    _refuse_contradictions([control for control in controls if control.weight == 1], length, floor)
    return [control for control in controls if control.weight > 0]


def steer(free: Floats, controls: list[Control], covariance: Floats, floor: Floats) -> Floats:
    """Series (count, rows, columns) and their `autocovariance`, both in the data's units."""
    if not controls:
        return free
    count, length, columns = free.shape
    averaging, targets = _averaging(controls, length, columns), np.array([control.mean for control in controls])
    responses = np.stack([_response(control, covariance, length).ravel() for control in controls])
    variance = averaging @ responses.T
    # Alone, a control of weight w then moves its value that share of the way.
    weights = np.array([control.weight for control in controls])
    doubt = variance.diagonal() * ((1 - weights) / weights + 1e-9)
    series, lowest = free.reshape(count, -1), np.tile(floor, length)
    series = series + np.linalg.solve(variance + np.diag(doubt), targets[:, None] - averaging @ series.T).T @ responses

    # Lifting cells to the floor spoils the exact controls, and meeting those may sink cells again.
    exact = np.flatnonzero(weights == 1)
    averaging, targets = averaging[exact], targets[exact, None]
    smooth = np.linalg.solve((variance + np.diag(doubt))[np.ix_(exact, exact)], responses[exact])
    nearest = np.linalg.pinv((averaging @ averaging.T).toarray()) @ averaging
    tolerance = 1e-7 * np.sqrt(variance.diagonal()[exact, None])
    for round_ in range(MOST_ROUNDS):
        series = series.clip(min=lowest)
        if (np.abs(misses := targets - averaging @ series.T) <= tolerance).all():
            break
        series = series + misses.T @ (smooth if round_ < SMOOTH_ROUNDS else nearest)
    return series.clip(min=lowest).reshape(free.shape)


def _response(control: Control, covariance: Floats, length: int) -> Floats:
    """The covariance of every cell with the control's mean."""
    kernel = np.concatenate([covariance[:0:-1, control.column], covariance[:, :, control.column]])
    summed = np.concatenate([np.zeros((1, kernel.shape[1])), kernel.cumsum(0)])
    upper, lower = (np.arange(length) - edge + len(covariance) for edge in (control.rows.start, control.rows.stop))
    return (summed[upper.clip(0, len(kernel))] - summed[lower.clip(0, len(kernel))]) / len(control.rows)


def _averaging(controls: list[Control], length: int, columns: int) -> sparse.csr_array:
    cells = [np.array(control.rows) * columns + control.column for control in controls]
    shares, starts = [np.full(len(part), 1 / len(part)) for part in cells], np.cumsum([0, *map(len, cells)])
    return sparse.csr_array((np.concatenate(shares), np.concatenate(cells), starts), (len(controls), length * columns))


def _refuse_contradictions(exact: list[Control], length: int, floor: Floats) -> None:
    def is_possible(controls: list[Control], lowest: float) -> bool:
        averaging = _averaging([control._replace(column=0) for control in controls], length, 1)
        means = np.array([control.mean for control in controls])
        means /= np.abs(means).max() or 1
        return linprog(np.zeros(length), A_eq=averaging, b_eq=means, bounds=(lowest, None)).success

    for column, lowest in enumerate(floor):
        clash = [control for control in exact if control.column == column]
        if not clash or is_possible(clash, lowest):
            continue
        for control in list(clash):
            if len(clash) > 1 and not is_possible(others := [one for one in clash if one is not control], lowest):
                clash = others
        cause = "contradict each other" if not is_possible(clash, -math.inf) else "would need a value below zero"
        remark = "" if cause.startswith("contradict") else ", where the column never has one"
        raise UserError(f"{' and '.join(control.label for control in clash)} {cause}{remark}.")


def _lower_keys(mapping: Any, known: set[str], label: str) -> dict[str, Any]:
    if not isinstance(mapping, dict):
        raise UserError(f"{label} must hold the keys {', '.join(sorted(known))}.")
    lowered = {key.strip().lower(): value for key, value in mapping.items()}
    if unknown := sorted(lowered.keys() - known):
        raise UserError(f"{label} has the unknown key '{unknown[0]}'. Choose from: {', '.join(sorted(known))}.")
    return lowered


def _control(label: str, kind: str, entry: Any, names: list[str], length: int) -> Control:
    entry = {"weight": "1"} | _lower_keys(entry, KEYS[kind], label)
    amounts = [key for key in ("value", "sum", "mean") if key in entry]
    ends = [entry.get("row")] * 2 if kind == "anchors" else entry.get("rows")
    try:
        (first, last), amount, weight = map(int, ends), float(entry[amounts[0]]), float(entry["weight"])
        if len(amounts) > 1 or not isinstance(ends, list) or not math.isfinite(amount):
            raise ValueError
        column = locate(entry["column"].strip(), names, f"{label}: the model")
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        form = (
            "row: 10, column: NAME, value: 2.5"
            if kind == "anchors"
            else "rows: [40, 59], column: NAME, sum or mean: 2.5"
        )
        raise UserError(f"{label} must be of the form {{{form}}}.") from None
    if not 0 <= first <= last < length:
        raise UserError(f"{label} must have rows in order from 0 to {length - 1}, since sample.length is {length}.")
    if not 0 <= weight <= 1:
        raise UserError(f"{label} has the weight {weight}, which must be from 0 to 1.")
    rows = range(first, last + 1)
    return Control(label, rows, column, amount / len(rows) if amounts == ["sum"] else amount, weight)
