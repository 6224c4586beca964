"""The renderer in plain torch, for any device. Autograd gives its gradients, so it is the oracle for the others."""

from typing import NamedTuple

import torch
from torch import Tensor

from launcher import tensor_like

from .cameras import BLUR, MARGIN, MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE, NEAR, Camera
from .gaussians import HARMONICS, MEAN, OPACITY, SCALE, axes
from .harmonics import shade


class Ellipses(NamedTuple):
    centres: Tensor  # (count, xy), in pixels
    covariances: Tensor  # (count, 2, 2)
    depths: Tensor  # (count,)


def project(gaussians: Tensor, camera: Camera) -> Ellipses:
    rotation, position = tensor_like(gaussians, camera.rotation), tensor_like(gaussians, camera.position)
    focal, centre, size = tensor_like(gaussians, camera[2:]).view(3, 2)
    local = (gaussians[:, MEAN] - position) @ rotation.T
    slopes = local[:, :2] / local[:, 2:]
    clamped = slopes.clamp((-centre - MARGIN * size) / focal, (size - centre + MARGIN * size) / focal)
    jacobians = (focal / local[:, 2:])[:, :, None] * (rotation[:2] - clamped[:, :, None] * rotation[2])
    spans = jacobians @ (axes(gaussians) * gaussians[:, SCALE, None].exp()).mT
    blur = BLUR * torch.eye(2, dtype=gaussians.dtype, device=gaussians.device)
    return Ellipses(slopes * focal + centre, spans @ spans.mT + blur, local[:, 2])


def render(gaussians: Tensor, camera: Camera, extras: Tensor) -> Tensor:
    """(height, width, RGBA + extras). Works on pairs of a Gaussian and a pixel, so memory grows with their number."""
    with torch.no_grad():
        depths = project(gaussians, camera).depths
        order = depths.argsort(stable=True)
        order = order[((depths > NEAR) & gaussians.isfinite().all(1))[order]]
    gaussians = gaussians[order]
    centres, covariances, _ = project(gaussians, camera)
    xx, xy, _, yy = covariances.flatten(1).unbind(1)
    conics = torch.stack([yy, -xy, xx], 1) / (xx * yy - xy * xy)[:, None]
    splats = torch.cat([centres, conics, gaussians[:, OPACITY].sigmoid()], 1).T.contiguous()
    colours = shade(gaussians[:, HARMONICS], gaussians[:, MEAN] - tensor_like(gaussians, camera.position))
    values = torch.cat([colours, torch.ones_like(colours[:, :1]), extras[order]], 1)

    with torch.no_grad():
        owners, pixels = _pairs(splats, torch.stack([xx, yy]), camera)
    alphas = _alphas(splats, owners, pixels, camera).clamp(max=MAX_ALPHA)
    light = _light(alphas, pixels, camera.height * camera.width)
    weights = alphas * light * (light * (1 - alphas) >= MIN_TRANSMITTANCE)
    image = values.new_zeros(values.shape[1], camera.height * camera.width)
    image = image.index_add(1, pixels, weights * values.T.contiguous().index_select(1, owners))
    return image.T.reshape(camera.height, camera.width, -1)


def _pairs(splats: Tensor, variances: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    """The Gaussian and the pixel of each pair whose alpha counts, by pixel and then by depth."""
    reach = (2 * (splats[5] / MIN_ALPHA).log().clamp(min=0) * variances).sqrt()
    size = tensor_like(splats, [[camera.width], [camera.height]])
    low, high = ((splats[:2] + side * reach).round().clamp(min=0).minimum(size).long() for side in (-1, 1))
    widths, counts = (high - low)[0], (high - low).prod(0)
    owners = torch.repeat_interleave(counts)
    places = torch.arange(len(owners), device=owners.device) - (counts.cumsum(0) - counts)[owners]
    pixels = (
        (low[1] * camera.width + low[0])[owners] + places // widths[owners] * camera.width + places % widths[owners]
    )
    counting = (_alphas(splats, owners, pixels, camera) >= MIN_ALPHA).nonzero()[:, 0]
    pixels, order = pixels[counting].sort(stable=True)
    return owners[counting[order]], pixels


def _alphas(splats: Tensor, owners: Tensor, pixels: Tensor, camera: Camera) -> Tensor:
    u, v, xx, xy, yy, peak = (row.index_select(0, owners) for row in splats)
    dx, dy = pixels % camera.width + 0.5 - u, pixels // camera.width + 0.5 - v
    return peak * (-0.5 * (xx * dx * dx + yy * dy * dy) - xy * dx * dy).exp()


def _light(alphas: Tensor, pixels: Tensor, pixel_count: int) -> Tensor:
    """The transmittance in front of each pair, from one running sum of logarithms over all pixels."""
    logs = (-alphas).log1p().to(torch.float32 if alphas.is_mps else torch.float64)
    before = logs.cumsum(0) - logs
    firsts = torch.searchsorted(pixels, torch.arange(pixel_count, device=pixels.device))[pixels]
    return (before - before.index_select(0, firsts)).to(alphas.dtype).exp()
