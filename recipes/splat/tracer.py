"""A ray tracer for textured boxes and ellipsoids. It knows nothing of Gaussians, so it is an independent truth."""

import math
from typing import Any

import numpy as np

from .vectors import Vector, apply, apply_transposed, dot, inlined, kernel, mix, times

CLOUDS, BLOTCHES, CHECKS, STRIPES, BRICKS = range(5)
SOLID = np.dtype(
    [
        ("centre", "f8", 3),
        ("inverse", "f8", (3, 3)),  # takes offsets from the centre into the unit ball, or the cube around it
        ("is_box", "?"),
        ("casts_shadow", "?"),
        ("colours", "f8", (2, 3)),
        ("pattern", "i8"),
        ("frequency", "f8"),
        ("grain", "f8"),
        ("gloss", "f8"),
    ],
    align=True,
)
LATTICE = np.random.default_rng(0).random(4096)
CLEARANCE = 1e-6  # keeps a ray from hitting the surface that it leaves


@inlined
def _vector(values: np.ndarray) -> Vector:
    return values[0], values[1], values[2]


@kernel
def _noise(point: Vector) -> float:
    """Smooth value noise, from 0 to 1."""
    i, j, k = math.floor(point[0]), math.floor(point[1]), math.floor(point[2])
    x, y, z = point[0] - i, point[1] - j, point[2] - k
    x, y, z = x * x * (3 - 2 * x), y * y * (3 - 2 * y), z * z * (3 - 2 * z)
    value = 0.0
    for corner in range(8):
        a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
        weight = (x if a else 1 - x) * (y if b else 1 - y) * (z if c else 1 - z)
        value += weight * LATTICE[((i + a) * 73 + (j + b) * 1187 + (k + c) * 2753) & 4095]
    return value


@inlined
def _albedo(solid: Any, point: Vector) -> Vector:
    x, y, z = place = times(solid.frequency, point)
    coarse, fine = _noise(place), _noise(times(2.9, place))
    if solid.pattern == CLOUDS:
        share = 0.65 * coarse + 0.35 * fine
    elif solid.pattern == BLOTCHES:
        share = 1.0 if 0.75 * coarse + 0.25 * fine > 0.55 else 0.0
    elif solid.pattern == CHECKS:
        share = float((math.floor(x) + math.floor(y) + math.floor(z)) & 1)
    elif solid.pattern == STRIPES:
        share = 0.5 + 0.5 * math.sin(4 * (x + 0.3 * z) + 5 * coarse)
    else:
        share = 1.0 if z % 1 < 0.15 or (x + y + math.floor(z)) % 2 < 0.15 else 0.4 * coarse
    colour = mix(1 - share, _vector(solid.colours[0]), share, _vector(solid.colours[1]))
    return times(1 + solid.grain * (fine + _noise(times(7.3, place)) - 1), colour)


@inlined
def _inverse(solid: Any) -> tuple[Vector, Vector, Vector]:
    m = solid.inverse
    return (m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2])


@kernel
def _first_hit(solids: np.ndarray, origin: Vector, ray: Vector, is_to_light: bool) -> tuple[int, float]:
    """The nearest solid along a ray, or -1, and how many of the ray's lengths away it is. Solids may be entered."""
    nearest, distance = -1, math.inf
    for index in range(len(solids)):
        solid = solids[index]
        if is_to_light and not solid.casts_shadow:
            continue
        start, step = apply(_inverse(solid), mix(1.0, origin, -1.0, _vector(solid.centre))), apply(_inverse(solid), ray)
        if solid.is_box:
            entry, leave = -math.inf, math.inf
            for axis in range(3):
                pace = 1 / (step[axis] if step[axis] else 1e-12)
                entry = max(entry, -start[axis] * pace - abs(pace))
                leave = min(leave, -start[axis] * pace + abs(pace))
        else:
            a, b = dot(step, step), dot(start, step)
            square = b * b - a * (dot(start, start) - 1)
            if square < 0:
                continue
            entry, leave = (-b - math.sqrt(square)) / a, (-b + math.sqrt(square)) / a
        found = entry if entry > CLEARANCE else leave
        if entry <= leave and CLEARANCE < found < distance:
            nearest, distance = index, found
    return nearest, distance


@inlined
def _normal(solid: Any, point: Vector, ray: Vector) -> Vector:
    x, y, z = apply(_inverse(solid), mix(1.0, point, -1.0, _vector(solid.centre)))
    if solid.is_box:
        most = max(abs(x), abs(y), abs(z))
        x, y, z = x * (abs(x) == most), y * (abs(y) == most), z * (abs(z) == most)
    normal = apply_transposed(_inverse(solid), (x, y, z))
    return times(-math.copysign(1, dot(normal, ray)) / math.sqrt(dot(normal, normal)), normal)


@kernel
def trace(solids: np.ndarray, light: np.ndarray, ambient: float, origin: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Of each ray of (rays, 3): RGBA, and the hit's distance in the ray's lengths. All are 0 where it hits nothing."""
    result = np.zeros((len(rays), 5))
    eye, to_light = _vector(origin), _vector(light)
    for n in range(len(rays)):
        ray = _vector(rays[n])
        index, distance = _first_hit(solids, eye, ray, False)
        if index < 0:
            continue
        solid, point = solids[index], mix(1.0, eye, distance, ray)
        normal = _normal(solid, point, ray)
        lit = max(dot(normal, to_light), 0.0)
        if lit > 0 and _first_hit(solids, point, to_light, True)[0] >= 0:
            lit = 0.0
        halfway = mix(1.0, to_light, -1 / math.sqrt(dot(ray, ray)), ray)
        shine = solid.gloss * lit * (dot(normal, halfway) ** 2 / dot(halfway, halfway)) ** 12
        colour = times(ambient * (1 + 0.2 * normal[2]) + (1.1 - ambient) * lit, _albedo(solid, point))
        for channel in range(3):
            result[n, channel] = colour[channel] + shine
        result[n, 3], result[n, 4] = 1, distance
    return result
