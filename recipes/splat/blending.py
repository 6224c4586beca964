"""The compiled rasteriser's second half: blends a band of the image front to back, in blocks of 4 × 4 pixels.

A band's pixels are held as (blocks × planes, 16), so that one plane of one block is one vector.
"""

import math
from typing import Any

import numpy as np

from .cameras import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE
from .lanes import LANES, any_less, if_less, load, store, total
from .projection import CHORD, MOMENT_COLUMNS, PEAK, REACH, RED, SLANT, XX, XY, YY, U, V
from .vectors import inlined, kernel

SIDE = 4
BAND = 32  # rows; fixed, so that sums are taken in the same order on any number of threads
CORNERS = np.array([np.arange(LANES) % SIDE + 0.5, np.arange(LANES) // SIDE + 0.5], np.float32)  # x and y in a block
FAINT = math.log(MIN_ALPHA) - 0.01  # an exponent below which nothing is drawn, at any opacity


@inlined
def _exp(x: Any) -> Any:
    """Within 1e-6 between FAINT and 0: the eighth power of a Taylor series."""
    y = if_less(x, FAINT, FAINT, x) * 0.125
    square = y * y
    tail = (1 / 24 + y * (1 / 120)) + square * (1 / 720 + y * (1 / 5040))
    y = (1.0 + y) + square * ((1 / 2 + y * (1 / 6)) + square * tail)
    y = y * y
    y = y * y
    return y * y


@inlined
def _blocks(centre: float, reach: float, first: int, size: int) -> range:
    """The blocks along one axis that a splat touches, of `size` pixels from `first` on."""
    low, high = max(centre - reach + 0.499 - first, 0.0), min(centre + reach + 0.501 - first, size)
    return range(int(low) // SIDE, (int(high) + SIDE - 1) // SIDE) if low < high else range(0)


@inlined
def _blocks_in_row(splat: np.ndarray, top: int, width: int) -> range:
    middle, half = top + SIDE / 2 - splat[V], (SIDE - 1) / 2
    nearest = max(abs(middle) - half, 0.0) / splat[REACH]
    reach = splat[CHORD] * math.sqrt(max(1 - nearest * nearest, 0.0)) + abs(splat[SLANT]) * half
    return _blocks(splat[U] + splat[SLANT] * middle, reach, 0, width)


@inlined
def _cover(splat: Any, dx: Any, dy: Any, light: Any) -> Any:
    """A splat's alpha in a block, 0 where it is not blended, and the light that is left behind it."""
    xx, xy, yy, peak = splat
    alpha = peak * _exp(dx * (dx * (-0.5 * xx) - dy * xy) - dy * dy * (0.5 * yy))
    alpha = if_less(alpha, MIN_ALPHA, 0.0, if_less(alpha, MAX_ALPHA, alpha, MAX_ALPHA))
    left = light * (1.0 - alpha)
    return if_less(left, MIN_TRANSMITTANCE, 0.0, alpha), if_less(left, MIN_TRANSMITTANCE, 0.0, left)


@kernel
def blend(splats: np.ndarray, top: int, image: np.ndarray) -> None:
    """Draws splats, sorted by depth, into the band (rows, width, RGBA) that starts at row `top`."""
    height, width, _ = image.shape
    across, planes = -(-width // SIDE), 5  # RGBA, and the light that is left
    pixels = np.zeros((-(-height // SIDE) * across * planes, LANES), np.float32)
    for at in range(4, len(pixels), planes):
        store(pixels, at, 1.0)
    for splat in splats:
        shape, colour = (splat[XX], splat[XY], splat[YY], splat[PEAK]), (splat[RED], splat[RED + 1], splat[RED + 2])
        for row in _blocks(splat[V], splat[REACH], top, height):
            dy = load(CORNERS, 1) + (top + SIDE * row - splat[V])
            for column in _blocks_in_row(splat, top + SIDE * row, width):
                at = (row * across + column) * planes
                light = load(pixels, at + 4)
                if any_less(0.0, light):
                    alpha, left = _cover(shape, load(CORNERS, 0) + (SIDE * column - splat[U]), dy, light)
                    weight = alpha * light
                    for channel in range(3):
                        store(pixels, at + channel, load(pixels, at + channel) + weight * colour[channel])
                    store(pixels, at + 3, load(pixels, at + 3) + weight)
                    store(pixels, at + 4, left)
    for y in range(height):
        for x in range(width):
            at, lane = (y // SIDE * across + x // SIDE) * planes, y % SIDE * SIDE + x % SIDE
            for channel in range(4):
                image[y, x, channel] = pixels[at + channel, lane]


@kernel
def blend_backward(splats: np.ndarray, top: int, image: np.ndarray, pulls: np.ndarray) -> np.ndarray:
    """Each splat's moments in a band, then its weighted sums of the maps, (splats, MOMENT_COLUMNS + maps).

    `pulls` is (rows, width, 4 + maps): the gradient of the band's image, then the maps. This pass too runs front to
    back. What lies behind a splat is the finished pixel less all that was blended so far, so nothing is stored.
    """
    height, width, channels = pulls.shape
    across, planes = -(-width // SIDE), 2 + channels  # the light that is left, what lies behind, and the pulls
    pixels = np.zeros((-(-height // SIDE) * across * planes, LANES), np.float32)
    for y in range(height):
        for x in range(width):
            at, lane = (y // SIDE * across + x // SIDE) * planes, y % SIDE * SIDE + x % SIDE
            pixels[at, lane] = 1
            for channel in range(4):
                pixels[at + 1, lane] += pulls[y, x, channel] * image[y, x, channel]
            for channel in range(channels):
                pixels[at + 2 + channel, lane] = pulls[y, x, channel]

    moments = np.empty((len(splats), MOMENT_COLUMNS + channels - 4), np.float32)
    sums = np.zeros((moments.shape[1], LANES), np.float32)
    for n, splat in enumerate(splats):
        shape, colour = (splat[XX], splat[XY], splat[YY], splat[PEAK]), (splat[RED], splat[RED + 1], splat[RED + 2])
        for row in _blocks(splat[V], splat[REACH], top, height):
            dy = load(CORNERS, 1) + (top + SIDE * row - splat[V])
            for column in _blocks_in_row(splat, top + SIDE * row, width):
                at = (row * across + column) * planes
                light = load(pixels, at)
                if not any_less(0.0, light):
                    continue
                dx = load(CORNERS, 0) + (SIDE * column - splat[U])
                alpha, left = _cover(shape, dx, dy, light)
                weight = alpha * light
                red, green, blue = load(pixels, at + 2), load(pixels, at + 3), load(pixels, at + 4)
                own = weight * (red * colour[0] + green * colour[1] + blue * colour[2] + load(pixels, at + 5))
                behind = load(pixels, at + 1) - own
                store(pixels, at, left)
                store(pixels, at + 1, behind)
                pull = if_less(alpha, MAX_ALPHA, own - behind * alpha / (1.0 - alpha), 0.0)
                along_x, along_y = pull * dx, pull * dy
                terms = (pull, along_x, along_y, along_x * dx, along_x * dy, along_y * dy)
                for k, term in enumerate((*terms, weight * red, weight * green, weight * blue)):
                    store(sums, k, load(sums, k) + term)
                for k in range(MOMENT_COLUMNS, len(sums)):
                    store(sums, k, load(sums, k) + weight * load(pixels, at + 6 + k - MOMENT_COLUMNS))
        for k in range(len(sums)):
            moments[n, k] = total(load(sums, k))
            store(sums, k, 0.0)
    return moments


@kernel
def add_rows(target: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    for n, row in enumerate(rows):
        for column in range(values.shape[1]):
            target[row, column] += values[n, column]
