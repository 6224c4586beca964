"""The distance rules of TSPLIB (Reinelt, 1991), and two without rounding."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Tour = NDArray[np.int64]  # each city once, numbered from 0

compiled = njit(cache=True, nogil=True)

EXPLICIT, PLANE, EUC_2D, CEIL_2D, ATT, GEO, GLOBE = range(7)
TSPLIB_PI, TSPLIB_RADIUS, EARTH_RADIUS = 3.141592, 6378.388, 6371.0088  # radii in km


class Metric(NamedTuple):
    rule: int
    values: Floats  # (cities, cities) if explicit; else x and y, or latitude and longitude in radians


@compiled
def distance(metric: Metric, a: int, b: int) -> float:
    values = metric.values
    if metric.rule == EXPLICIT:
        return values[a, b]
    return _by_rule(metric.rule, values[a, 0], values[a, 1], values[b, 0], values[b, 1])


@compiled
def _by_rule(rule: int, x1: float, y1: float, x2: float, y2: float) -> float:
    dx, dy = x1 - x2, y1 - y2
    if rule == GEO:
        q1, q2, q3 = math.cos(dy), math.cos(dx), math.cos(x1 + x2)
        return np.floor(TSPLIB_RADIUS * math.acos(min(1.0, max(-1.0, ((1 + q1) * q2 - (1 - q1) * q3) / 2))) + 1)
    if rule == GLOBE:
        haversine = math.sin(dx / 2) ** 2 + math.cos(x1) * math.cos(x2) * math.sin(dy / 2) ** 2
        return 2 * EARTH_RADIUS * math.asin(math.sqrt(min(1.0, haversine)))
    if rule == ATT:
        return np.ceil(math.sqrt((dx * dx + dy * dy) / 10))
    straight = math.sqrt(dx * dx + dy * dy)
    return np.floor(straight + 0.5) if rule == EUC_2D else np.ceil(straight) if rule == CEIL_2D else straight


@compiled
def tabulate(metric: Metric) -> Floats:
    count = len(metric.values)
    table = np.zeros((count, count))
    for a in range(count):
        for b in range(a):
            table[a, b] = table[b, a] = distance(metric, a, b)
    return table


@compiled
def tour_length(metric: Metric, tour: Tour) -> float:
    total = 0.0
    for place in range(len(tour) if len(tour) > 1 else 0):
        total += distance(metric, tour[place - 1], tour[place])
    return total


@compiled
def shortest(metric: Metric, tours: Tour) -> Tour:
    """The first of the shortest among (tours, cities)."""
    return tours[np.array([tour_length(metric, tour) for tour in tours]).argmin()]


def tsplib_radians(values: Floats) -> Floats:
    """From TSPLIB's DDD.MM, degrees and minutes."""
    degrees = np.trunc(values)
    return TSPLIB_PI * (degrees + 5 * (values - degrees) / 3) / 180


def canonical(tour: Tour) -> Tour:
    """The same cycle from the first city, towards the lower of its two neighbours."""
    tour = np.roll(tour, -int(tour.argmin()))
    return np.roll(tour[::-1], 1) if len(tour) > 2 and tour[1] > tour[-1] else tour
