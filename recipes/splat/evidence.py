"""What one step's views say about each Gaussian: the gradient, and what the pixels that it paints look like."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from .cameras import Camera
from .capture import View
from .config import ErrorConfig
from .losses import error
from .renderers import Renderer

# Maps over the pixels, which each Gaussian sums with its blending weights.
AREA = slice(0, 1)  # ones
RESIDUAL = slice(1, 4)  # the photo less the rendering
PHOTO = slice(4, 7)
MISFIT = slice(7, 8)  # the residual's size
HOLE = slice(8, 9)  # the photo's alpha less the rendering's
MAPS = 9

PIXELS_AT_ONCE = 2**16  # small views are stacked to save calls, and large ones are not, to save memory


class Evidence(NamedTuple):
    gradient: Tensor  # (count, columns), of the loss summed over a view's pixels; a mean over the views
    sums: Tensor  # (count, MAPS or 0), likewise
    cameras: list[Camera]


def gather(
    renderer: Renderer,
    gaussians: Tensor,
    views: list[View],
    weights: ErrorConfig,
    is_transparent: bool,
    with_maps: bool,
) -> Evidence:
    maps = MAPS if with_maps else 0
    total = gaussians.new_zeros(len(gaussians), gaussians.shape[1] + maps)
    for stack in stacks(views):
        drawn, pull_backs = zip(*(renderer(gaussians.detach(), view.camera, maps) for view in stack), strict=True)
        images, photos = torch.stack(drawn).requires_grad_(), torch.stack([view.photo for view in stack])
        with torch.enable_grad():
            loss = error(images, photos, weights, is_transparent).sum() * images.shape[1] * images.shape[2]
        [pulls] = torch.autograd.grad(loss, images)
        if with_maps:
            residual, hole = (photos - images.detach()).split([3, 1], 3)
            misfit = residual.norm(dim=3, keepdim=True)
            pulls = torch.cat([pulls, torch.ones_like(hole), residual, photos[..., :3], misfit, hole], 3)
        for pull_back, pull in zip(pull_backs, pulls, strict=True):
            total += pull_back(pull)
    gradient, sums = total.div_(len(views)).nan_to_num_(0, 0, 0).split([gaussians.shape[1], maps], 1)
    return Evidence(gradient, sums, [view.camera for view in views])


def stacks(views: list[View]) -> Iterator[list[View]]:
    """Runs of views of one size."""
    for (height, width, _), group in groupby(views, key=lambda view: view.photo.shape):
        alike, count = list(group), max(1, PIXELS_AT_ONCE // (height * width))
        yield from (alike[start : start + count] for start in range(0, len(alike), count))
