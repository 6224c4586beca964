"""The compiled rasteriser's first half: from Gaussians to ellipses in the image, and the gradient's way back."""

import math
from typing import Any

import numpy as np

from .cameras import BLUR, MARGIN, MIN_ALPHA, NEAR
from .harmonics import FACTORS, OWNERS, WEIGHTS
from .vectors import Vector, apply, apply_transposed, cross, dot, inlined, kernel, mix, times

# The columns of a splat: its centre, inverse covariance, opacity, colour and depth, and the ellipse in which it counts:
# how far that reaches along its middle row and up and down, and how its rows shift sideways.
U, V, XX, XY, YY, PEAK, RED, DEPTH, CHORD, REACH, SLANT, SPLAT_COLUMNS = 0, 1, 2, 3, 4, 5, 6, 9, 10, 11, 12, 13
# The columns of what blending sends back: moments of the exponent's gradient about the centre, then the colour's.
M, M_X, M_Y, M_XX, M_XY, M_YY, D_RED, MOMENT_COLUMNS = 0, 1, 2, 3, 4, 5, 6, 9


@inlined
def _axes(row: np.ndarray) -> Any:
    """A Gaussian's three axes in the world, each as long as its scale."""
    w, x, y, z = np.float64(row[6]), np.float64(row[7]), np.float64(row[8]), np.float64(row[9])
    k = 2 / max(w * w + x * x + y * y + z * z, 1e-24)
    return (
        times(math.exp(row[3]), (1 - k * (y * y + z * z), k * (x * y + w * z), k * (x * z - w * y))),
        times(math.exp(row[4]), (k * (x * y - w * z), 1 - k * (x * x + z * z), k * (y * z + w * x))),
        times(math.exp(row[5]), (k * (x * z + w * y), k * (y * z - w * x), 1 - k * (x * x + y * y))),
    )


@inlined
def _perspective(slope: float, depth: float, side: Vector, ahead: Vector, lens: Vector) -> tuple[Vector, bool]:
    """One row of the projection's Jacobian, and whether its slope was free of the clamp."""
    focal, centre, size = lens
    clamped = min(max(slope, (-centre - MARGIN * size) / focal), (size - centre + MARGIN * size) / focal)
    return mix(focal / depth, side, -focal * clamped / depth, ahead), clamped == slope


@kernel
def project(gaussians: np.ndarray, view: Any, splats: np.ndarray) -> None:
    """Fills `splats`, (count, SPLAT_COLUMNS). One that is unseen or not finite keeps a depth of 0."""
    rotation, position, across, down = view
    factors = np.ones(4)
    for n in range(len(gaussians)):
        row, splat = gaussians[n], splats[n]
        offset = (row[0] - position[0], row[1] - position[1], row[2] - position[2])
        x, y, depth = apply(rotation, offset)
        peak = 1 / (1 + math.exp(-row[10]))
        if not (depth > NEAR and peak > MIN_ALPHA):
            continue
        axes = _axes(row)
        p = apply(axes, _perspective(x / depth, depth, rotation[0], rotation[2], across)[0])
        q = apply(axes, _perspective(y / depth, depth, rotation[1], rotation[2], down)[0])
        xx, xy, yy = dot(p, p) + BLUR, dot(p, q), dot(q, q) + BLUR
        u, v = across[0] * x / depth + across[1], down[0] * y / depth + down[1]
        sigmas = 2 * math.log(peak / MIN_ALPHA)
        reach_x, reach_y, determinant = math.sqrt(sigmas * xx), math.sqrt(sigmas * yy), xx * yy - xy * xy
        if not (-reach_x < u < across[2] + reach_x and -reach_y < v < down[2] + reach_y and 0 < determinant < 1e60):
            continue
        factors[0], factors[1], factors[2] = times(1 / math.sqrt(dot(offset, offset)), offset)
        colour = (0.5, 0.5, 0.5)
        for term in range(len(OWNERS)):
            at = 11 + 3 * OWNERS[term]
            if at >= len(row):
                break
            basis = WEIGHTS[term] * factors[FACTORS[term, 0]] * factors[FACTORS[term, 1]] * factors[FACTORS[term, 2]]
            colour = mix(1.0, colour, basis, (row[at], row[at + 1], row[at + 2]))
        if not math.isfinite(dot(colour, colour)):
            continue
        splat[U], splat[V], splat[PEAK], splat[DEPTH] = u, v, peak, depth
        splat[XX], splat[XY], splat[YY] = yy / determinant, -xy / determinant, xx / determinant
        splat[CHORD], splat[REACH], splat[SLANT] = math.sqrt(sigmas * determinant / yy), reach_y, xy / yy
        for channel in range(3):
            splat[RED + channel] = max(colour[channel], 0.0)


@inlined
def _shade_backward(row: np.ndarray, offset: Vector, d_colour: Vector, scratch: np.ndarray, out: np.ndarray) -> Vector:
    """Adds the harmonics' gradient to `out`, and returns the mean's, which comes through the viewing direction."""
    nearness = 1 / math.sqrt(dot(offset, offset))
    direction = times(nearness, offset)
    scratch[0, 0], scratch[0, 1], scratch[0, 2] = direction
    scratch[1, 0] = scratch[1, 1] = scratch[1, 2] = 0
    for term in range(len(OWNERS)):
        at = 11 + 3 * OWNERS[term]
        if at >= len(row):
            break
        i, j, k = FACTORS[term, 0], FACTORS[term, 1], FACTORS[term, 2]
        a, b, c = scratch[0, i], scratch[0, j], scratch[0, k]
        for channel in range(3):
            out[at + channel] += WEIGHTS[term] * a * b * c * d_colour[channel]
        d_term = WEIGHTS[term] * dot(d_colour, (row[at], row[at + 1], row[at + 2]))
        scratch[1, i] += d_term * b * c
        scratch[1, j] += d_term * a * c
        scratch[1, k] += d_term * a * b
    d_direction = (scratch[1, 0], scratch[1, 1], scratch[1, 2])
    return mix(nearness, d_direction, -nearness * dot(d_direction, direction), direction)


@kernel
def project_backward(
    gaussians: np.ndarray, view: Any, splats: np.ndarray, moments: np.ndarray, gradients: np.ndarray
) -> None:
    """Adds to the first columns of `gradients` what the `moments` of blending mean for each Gaussian."""
    rotation, position, across, down = view
    scratch = np.ones((2, 4))  # the factors of the harmonics, and their gradient
    for n in range(len(gaussians)):
        row, splat, moment, out = gaussians[n], splats[n], moments[n], gradients[n]
        if splat[DEPTH] == 0:
            continue
        offset = (row[0] - position[0], row[1] - position[1], row[2] - position[2])
        x, y, depth = apply(rotation, offset)
        axes = _axes(row)
        to_u, is_x_free = _perspective(x / depth, depth, rotation[0], rotation[2], across)
        to_v, is_y_free = _perspective(y / depth, depth, rotation[1], rotation[2], down)
        p, q = apply(axes, to_u), apply(axes, to_v)

        # With K the inverse covariance and M the second moments, the covariance's gradient is K M K / 2.
        a, b, c = np.float64(splat[XX]), np.float64(splat[XY]), np.float64(splat[YY])
        second = (moment[M_XX], moment[M_XY], moment[M_YY])
        d_xy = dot((a * b, a * c + b * b, b * c), second)
        d_p = mix(dot((a * a, 2 * a * b, b * b), second), p, d_xy, q)
        d_q = mix(d_xy, p, dot((b * b, 2 * b * c, c * c), second), q)
        d_to_u, d_to_v = apply_transposed(axes, d_p), apply_transposed(axes, d_q)

        d_x = across[0] / depth * (a * moment[M_X] + b * moment[M_Y] - is_x_free * dot(d_to_u, rotation[2]) / depth)
        d_y = down[0] / depth * (b * moment[M_X] + c * moment[M_Y] - is_y_free * dot(d_to_v, rotation[2]) / depth)
        d_depth = -(d_x * x + d_y * y + dot(d_to_u, to_u) + dot(d_to_v, to_v)) / depth
        d_mean = apply_transposed(rotation, (d_x, d_y, d_depth))
        d_colour = (
            moment[D_RED] * (splat[RED] > 0),
            moment[D_RED + 1] * (splat[RED + 1] > 0),
            moment[D_RED + 2] * (splat[RED + 2] > 0),
        )
        d_mean = mix(1.0, d_mean, 1.0, _shade_backward(row, offset, d_colour, scratch, out))

        # A small turn t takes the quaternion to (1, t / 2) times itself, so its gradient follows from the torque.
        torque = mix(-1.0, cross(to_u, d_to_u), -1.0, cross(to_v, d_to_v))
        w, xyz = row[6], (row[7], row[8], row[9])
        torque = times(2 / max(w * w + dot(xyz, xyz), 1e-24), torque)
        d_xyz = mix(w, torque, 1.0, cross(torque, xyz))
        out[6] -= dot(torque, xyz)
        out[10] += moment[M] * (1 - splat[PEAK])
        for k in range(3):
            out[k] += d_mean[k]
            out[3 + k] += d_p[k] * p[k] + d_q[k] * q[k]
            out[7 + k] += d_xyz[k]
