"""Places Gaussians without structure from motion: along the rays of random pixels, at depths that photos agree on."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from launcher import tensor_like

from .cameras import Camera, pixel_centres
from .capture import Capture

MOST_SOURCES = 64  # views that rays start from
NEAR_WITNESSES, OTHER_WITNESSES = 3, 9  # near views see the same surface, and others carve empty space away
POINTS_FOR_GUESS, GUESS_CELLS = 20_000, 24
NEAREST, FARTHEST = -0.6, 1.0  # depths reach from e to these powers times the guess
LEAD_WEIGHT = 10.0  # on a mismatch in front of the capture's points
BEHIND_POINTS = 0.25  # where nothing else decides, a new point goes this far back, to hide none of them
LARGEST_MISMATCH = 0.15  # a view that differs by more may be seeing something in front


class Bundle(NamedTuple):
    """Rays from one view."""

    view: int
    witnesses: dict[int, np.ndarray]  # other views, with their coarse maps of guessed depths
    pixels: np.ndarray  # (rays, 2)
    offsets: np.ndarray  # (rays, depths): the logarithm of each depth over the guess
    candidates: np.ndarray  # (rays, depths, 3)


def bundles(
    capture: Capture, context: list[int], count: int, depths: int, rng: np.random.Generator
) -> Iterator[Bundle]:
    guesses = cache(lambda view: _guess(capture, capture.cameras[view]))
    sources = rng.permutation(context)[: min(MOST_SOURCES, count)].tolist()
    for place, view in enumerate(sources):
        camera, rays = capture.cameras[view], len(range(place, count, len(sources)))
        solid = capture.photos[view][..., 3].ravel() + 1e-6
        places = rng.choice(solid.size, rays, p=solid / solid.sum())
        pixels = np.column_stack([places % camera.width, places // camera.width]) + rng.random((rays, 2))
        offsets = NEAREST + (FARTHEST - NEAREST) * (np.arange(depths) + rng.random((rays, 1))) / depths
        reach = _guessed(guesses(view), camera, pixels)[:, None] * np.exp(offsets)
        candidates = camera.position + reach[..., None] * camera.rays(pixels)[:, None]
        distances = np.linalg.norm(capture.positions(context) - camera.position, axis=1)
        others = [context[other] for other in np.argsort(distances, kind="stable") if context[other] != view]
        witnesses = others[:NEAR_WITNESSES] + rng.permutation(others[NEAR_WITNESSES:])[:OTHER_WITNESSES].tolist()
        yield Bundle(view, {witness: guesses(witness) for witness in witnesses}, pixels, offsets, candidates)


def _guess(capture: Capture, camera: Camera) -> np.ndarray:
    """In each cell of the picture, the depth of the nearest points, or else that of the middle of the scene."""
    places, depths, is_seen = camera.project(capture.points[:: len(capture.points) // POINTS_FOR_GUESS + 1])
    if is_seen.sum() >= 3:
        cells = pixel_centres(GUESS_CELLS, GUESS_CELLS) * (camera.width, camera.height) / GUESS_CELLS
        return np.median(depths[is_seen][KDTree(places[is_seen]).query(cells, 3)[1]], axis=2)
    middle = float(camera.project(np.zeros(3))[1])
    return np.full((GUESS_CELLS, GUESS_CELLS), middle if middle > 0.2 else 1.0)


def _guessed(guess: np.ndarray, camera: Camera, pixels: np.ndarray) -> np.ndarray:
    cells = (pixels * GUESS_CELLS / (camera.width, camera.height)).clip(0, GUESS_CELLS - 1).astype(int)
    return guess[cells[..., 1], cells[..., 0]]


def look_up(image: Tensor, pixels: np.ndarray) -> Tensor:
    """The values of an image (height, width, channels) at pixels (rays, depths, 2), as (rays, depths, channels)."""
    if image.requires_grad and torch.are_deterministic_algorithms_enabled():
        return _look_up_by_index(image, pixels)
    grid = tensor_like(image, (2 * pixels / (image.shape[1], image.shape[0]) - 1).clip(-2, 2))
    sampled = functional.grid_sample(
        image.permute(2, 0, 1)[None], grid[None], padding_mode="border", align_corners=False
    )
    return sampled[0].permute(1, 2, 0)


def _look_up_by_index(image: Tensor, pixels: np.ndarray) -> Tensor:
    """Several times slower, but `grid_sample` has no deterministic gradient on a GPU."""
    height, width, _ = image.shape
    x, y = tensor_like(image, (pixels - 0.5).clip(0, (width - 1, height - 1))).unbind(-1)
    left, top = x.long(), y.long()
    right, bottom = (left + 1).clamp(max=width - 1), (top + 1).clamp(max=height - 1)
    upper, lower = (image[row, left].lerp(image[row, right], x.frac()[..., None]) for row in (top, bottom))
    return upper.lerp(lower, y.frac()[..., None])


def mismatch(capture: Capture, bundle: Bundle, device: torch.device) -> tuple[Tensor, Tensor]:
    """How much the witnesses disagree with each ray's pixel at each depth, (rays, depths), and that pixel's colour."""
    own = look_up(capture.view(bundle.view, device).photo, bundle.pixels[:, None])
    total, votes = own.new_full(bundle.offsets.shape, LARGEST_MISMATCH / 2), own.new_ones(bundle.offsets.shape)
    for witness, guess in bundle.witnesses.items():
        camera, photo = capture.view(witness, device)
        pixels, depths, is_seen = camera.project(bundle.candidates)
        difference = own - look_up(photo, pixels)
        cost = difference[..., :3].abs().mean(2)
        # Nothing can hide a point in front of the known ones, and there a wrong one would be fog.
        lead = tensor_like(own, (1 - depths / _guessed(guess, camera, pixels)).clip(0, 1) * bool(len(capture.points)))
        cost = cost.clamp(max=LARGEST_MISMATCH) + LEAD_WEIGHT * lead * cost + difference[..., 3].clamp(min=0)
        vote = tensor_like(own, is_seen)
        total, votes = total + cost * vote, votes + vote
    return total / votes, own[:, 0, :3] / own[:, 0, 3:].clamp(min=1e-3)


def scatter(
    capture: Capture, context: list[int], count: int, depths: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Points and their colours, both (count, 3)."""
    points, colours = [np.empty((0, 3))], [np.empty((0, 3))]
    for bundle in bundles(capture, context, count, depths, rng):
        cost, colour = mismatch(capture, bundle, torch.device("cpu"))
        # On a blank wall every depth agrees, so a small cost breaks the tie.
        best = (cost.numpy() + 0.02 * abs(bundle.offsets - BEHIND_POINTS * bool(len(capture.points)))).argmin(1)
        points.append(bundle.candidates[np.arange(len(best)), best])
        colours.append(colour.numpy())
    return np.concatenate(points), np.concatenate(colours)
