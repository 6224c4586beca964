"""One problem: its own distances, and the points in the unit square that the network sees."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from launcher import UserError, require_at_most

from .distances import EXPLICIT, GEO, GLOBE, PLANE, Floats, Metric, Tour, tabulate, tour_length

MOST_CITIES, MOST_EXPLICIT_CITIES = 20_000, 10_000
MOST_TABULATED = 2000  # beyond it, working a distance out beats fetching it from memory
LARGEST = 1e100  # so that squares stay finite
LANDMARKS = 500
GRID = 2**20  # points are rounded to it, so that no trace of a scale or an offset reaches the network


@dataclass
class Instance:
    name: str
    metric: Metric
    tour: Tour | None = None  # the label
    display: Floats | None = None  # where to draw the cities, if the file says

    @classmethod
    def planar(cls, name: str, coordinates: Floats, tour: Tour | None = None) -> "Instance":
        return cls(name, Metric(PLANE, np.ascontiguousarray(coordinates, dtype=np.float64)), tour)

    def __len__(self) -> int:
        return len(self.metric.values)

    @property
    def is_geographic(self) -> bool:
        return self.metric.rule in (GEO, GLOBE)

    @property
    def is_planar(self) -> bool:
        return self.metric.rule != EXPLICIT and not self.is_geographic

    @cached_property
    def points(self) -> Floats:
        rule, values = self.metric
        flat = values if self.is_planar else _embed(values) if rule == EXPLICIT else _project(values)
        return np.ascontiguousarray(unit_square(flat))

    def length(self, tour: Tour) -> float:
        return tour_length(self.metric, tour)

    def fast_metric(self) -> Metric:
        """The same distances, for a search that asks for each many times."""
        is_tabulated = self.metric.rule != EXPLICIT and len(self) <= MOST_TABULATED
        return Metric(EXPLICIT, tabulate(self.metric)) if is_tabulated else self.metric


def refuse_too_many(cities: int, place: str, most: int = MOST_CITIES) -> None:
    require_at_most(most, cities, "cities", place, "Split it into regions.")


def unit_square(points: Floats) -> Floats:
    """Keeps the shape: both axes are scaled alike, and the shorter is centred."""
    low, high = points.min(0), points.max(0)
    return np.round(((points - low - (high - low) / 2) / ((high - low).max() or 1) + 0.5) * GRID) / GRID


def _project(radians: Floats) -> Floats:
    """The azimuthal equidistant map about the cities' centre, which has no seam at the date line."""
    latitude, longitude = radians.T
    on_sphere = np.stack([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)])
    x, y, z = on_sphere.mean(1)
    up, along = np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)
    east = np.array([-np.sin(along), np.cos(along), 0])
    centre = np.array([np.cos(up) * np.cos(along), np.cos(up) * np.sin(along), np.sin(up)])
    flat = np.stack([east, np.cross(centre, east)]) @ on_sphere
    radius = np.hypot(*flat)
    return (flat * np.arctan2(radius, centre @ on_sphere) / radius.clip(min=1e-15)).T


def _embed(table: Floats) -> Floats:
    """Landmark multidimensional scaling (de Silva and Tenenbaum, 2004), which is exact for planar distances."""
    landmarks = np.linspace(0, len(table) - 1, min(len(table), LANDMARKS)).astype(int)
    squares = table[landmarks] ** 2
    squares -= squares[:, landmarks].mean(1, keepdims=True)
    products = (squares.mean(0) - squares) / 2
    values, vectors = np.linalg.eigh(products[:, landmarks])
    axes = [
        products.T @ vectors[:, k] / np.sqrt(values[k]) for k in range(len(values)) if values[k] > 1e-9 * values[-1]
    ]
    return np.stack([np.zeros(len(table))] * 2 + axes, axis=1)[:, :-3:-1]


def parse_numbers(text: str, place: str) -> Floats:
    try:
        numbers = np.array(text.split(), dtype=np.float64)
    except ValueError as error:
        word = str(error).rpartition(": ")[2][:40]
        raise UserError(
            f"{place} has {word}, which is not a number. Use spaces between numbers, and points in them."
        ) from None
    if not (is_sound := np.abs(numbers) < LARGEST).all():
        raise UserError(f"{place} has {numbers[~is_sound][0]}. Every number must be finite, and under {LARGEST:g}.")
    return numbers


def parse_tour(numbers: Floats, cities: int, place: str) -> Tour:
    """From cities numbered from 1, with or without the return to the first."""
    if len(numbers) == cities + 1 and numbers[0] == numbers[-1]:
        numbers = numbers[:-1]
    if not np.array_equal(np.sort(numbers), np.arange(1, cities + 1)):
        raise UserError(f"The tour in {place} must visit each of the cities 1 to {cities} once.")
    return numbers.astype(np.int64) - 1
