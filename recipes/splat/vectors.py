"""Vectors of three for compiled code, and how that code is compiled."""

from typing import Any

from numba import njit

kernel = njit(cache=True, nogil=True, error_model="numpy")
inlined = njit(error_model="numpy", forceinline=True)

Vector = tuple[float, float, float]  # tuples stay in registers, where small arrays would be allocated


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def times(s: float, a: Vector) -> Vector:
    return s * a[0], s * a[1], s * a[2]


@inlined
def mix(s: float, a: Vector, t: float, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inlined
def apply(rows: Any, a: Vector) -> Vector:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@inlined
def apply_transposed(rows: Any, a: Vector) -> Vector:
    return mix(1.0, mix(a[0], rows[0], a[1], rows[1]), a[2], rows[2])
