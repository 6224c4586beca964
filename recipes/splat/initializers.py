"""The starts that need no training: a capture's points, a PLY file, and random points."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from launcher import UserError, tell_once

from . import ply, sweep
from .capture import Capture
from .config import MOST_GAUSSIANS, ModelConfig
from .gaussians import COLOUR, MEAN, SCALE, bounded, columns, from_points
from .harmonics import C0

BLACK = 0.5 / 255
FARTHEST = 100_000


def by_density(capture: Capture, density: float, most: int) -> int:
    return min(round(density * capture.pixels), most)


def initialize(
    capture: Capture, context: list[int], config: ModelConfig, most: int, fill: float, rng: np.random.Generator
) -> Tensor:
    """Gaussians on the CPU. Without a fixed count, `most` limits the points and `fill` adds more for each pixel."""
    own = config.initializer
    if own.name == "random":
        capture = replace(capture, points=capture.points[:0], colours=capture.colours[:0])
    points, colours, given = capture.points, capture.colours, None
    if own.name == "ply":
        points, colours, given = _from_file(capture, Path(str(own.ply)).expanduser(), config.sh_degree)

    is_dropped = (colours.max(1, initial=0) <= BLACK) & own.drop_black
    if len(points) and is_dropped.all():
        raise UserError(f"Every point of {capture.name} is black. Set model.initializer.drop_black=false.")
    is_astray = abs(points).max(1, initial=0) > FARTHEST
    if is_astray.any():
        tell_once(
            f"{capture.name}: Left out {is_astray.sum():,} points over {FARTHEST:,} viewing distances away.",
            is_warning=True,
        )
    kept = np.flatnonzero(~is_dropped & ~is_astray)
    if len(kept) > (limit := own.count or most):
        if not own.count and capture.folder:
            tell_once(f"{capture.name}: Starting from a random {limit:,} of the {len(kept):,} points.")
        kept = np.sort(rng.choice(kept, limit, replace=False))
    if own.count:
        missing = own.count - len(kept)
    elif len(kept):
        missing = 0 if given is not None else by_density(capture, fill, min(most, MOST_GAUSSIANS - len(kept)))
    else:
        missing = max(1, by_density(capture, max(own.density, fill), most))

    more_points, more_colours = sweep.scatter(replace(capture, points=points[kept]), context, missing, own.depths, rng)
    points, colours = np.concatenate([points[kept], more_points]), np.concatenate([colours[kept], more_colours])
    gaussians = from_points(
        torch.from_numpy(points).float(), torch.from_numpy(colours).float(), config.sh_degree, own.opacity
    )
    if given is not None:
        gaussians[: len(kept)] = given[kept]
    return bounded(gaussians)


def _from_file(capture: Capture, path: Path, degree: int) -> tuple[np.ndarray, np.ndarray, Tensor | None]:
    """Points and colours, and the whole Gaussians if the file has them."""
    beside = (capture.folder or Path()) / path
    if not beside.is_file() and not path.is_file():
        raise UserError(f"model.initializer.ply: {path} is no file, here or in the folder of {capture.name}.")
    cloud = ply.read(beside if beside.is_file() else path)
    if not len(cloud.points):
        raise UserError(f"model.initializer.ply: {path} has no points.")
    points = (cloud.points - capture.origin) / capture.unit
    if cloud.gaussians is None:
        return points, cloud.colours, None
    if cloud.gaussians[:, columns(degree) :].any():
        tell_once(
            f"{path} has harmonics above model.sh_degree={degree}, which are dropped. Set it to 3 to keep them.",
            is_warning=True,
        )
    gaussians = np.pad(cloud.gaussians, ((0, 0), (0, columns(3))))[:, : columns(degree)]
    gaussians[:, MEAN] = points
    gaussians[:, SCALE] -= np.log(capture.unit)
    return points, gaussians[:, COLOUR] * C0 + 0.5, torch.from_numpy(gaussians).float()
