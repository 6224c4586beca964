"""One interface to the compiled CPU rasteriser, plain torch and gsplat."""

from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from launcher import UserError, log, tensor_like

from . import plain, rasteriser
from .cameras import BLUR, NEAR, Camera
from .gaussians import HARMONICS, MEAN, OPACITY, ROTATION, SCALE
from .harmonics import shade

PullBack = Callable[[Tensor], Tensor]


class Renderer(Protocol):
    def __call__(self, gaussians: Tensor, camera: Camera, maps: int) -> tuple[Tensor, PullBack]:
        """An image (height, width, RGBA), its colour multiplied by its alpha, and a function for the way back.

        That function takes (height, width, 4 + maps): the image's gradient, then any maps over the pixels. It returns
        (count, columns + maps): the Gaussians' gradient, then each map summed with the Gaussian's blending weights.
        """


def choose(name: str, device: torch.device) -> Renderer:
    return _choose(name, device, torch.are_deterministic_algorithms_enabled())


@cache
def _choose(name: str, device: torch.device, is_deterministic: bool) -> Renderer:
    has_gsplat = find_spec("gsplat") is not None
    if is_deterministic and name == "gsplat":
        raise UserError(
            "model.renderer is gsplat, whose gradients do not repeat their bits. Set it to auto, or set "
            "train.deterministic=false."
        )
    if is_deterministic and name == "auto" and device.type == "cuda":
        log.warning("With train.deterministic, plain torch renders in gsplat's place, which is slow.")
        name = "torch"
    if name == "auto":
        name = "cpu" if device.type == "cpu" else "gsplat" if device.type == "cuda" and has_gsplat else "torch"
        if name == "torch" and device.type == "cuda":
            log.warning("gsplat is not installed, so plain torch renders, which is slow. Run: pip install gsplat")
    if name == "gsplat" and device.type != "cuda":
        raise UserError(
            f"model.renderer is gsplat, which needs an NVIDIA GPU, and the device is {device}. Set it to auto."
        )
    if name == "gsplat" and not has_gsplat:
        raise UserError("model.renderer is gsplat, which is not installed. Run: pip install gsplat")
    if name == "cpu":
        return rasteriser.draw
    return partial(by_autograd, with_gsplat if name == "gsplat" else plain.render)


def render(renderer: Renderer, gaussians: Tensor, camera: Camera) -> Tensor:
    """(height, width, RGBA), as a step that autograd can go back through."""
    return _Render.apply(renderer, gaussians, camera)


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, renderer: Renderer, gaussians: Tensor, camera: Camera) -> Tensor:
        image, context.pull_back = renderer(gaussians, camera, 0)
        return image

    @staticmethod
    def backward(context: Any, pull: Tensor) -> tuple[None, Tensor, None]:
        return None, context.pull_back(pull), None


def by_autograd(
    blend: Callable[[Tensor, Camera, Tensor], Tensor], gaussians: Tensor, camera: Camera, maps: int
) -> tuple[Tensor, PullBack]:
    """A map's weighted sum is the gradient of a further colour channel. That is all zero, so it moves nothing else."""
    leaves = gaussians.detach().requires_grad_(), gaussians.new_zeros(len(gaussians), maps, requires_grad=True)
    with torch.enable_grad(), torch.autocast(gaussians.device.type, enabled=False):
        image = blend(leaves[0], camera, leaves[1])

    def pull_back(pull: Tensor) -> Tensor:
        with torch.autocast(gaussians.device.type, enabled=False):
            return torch.cat(torch.autograd.grad(image, leaves, pull), 1)

    return image.detach()[..., :4], pull_back


def with_gsplat(gaussians: Tensor, camera: Camera, extras: Tensor) -> Tensor:
    from gsplat import rasterization

    # A Gaussian that is not finite becomes a clear one. To leave it out, the host would have to wait for their number.
    is_finite = gaussians.isfinite().all(1)
    gaussians = gaussians.where(is_finite[:, None], 1)
    view = np.eye(4)
    view[:3, :3], view[:3, 3] = camera.rotation, -camera.rotation @ camera.position
    colours = shade(gaussians[:, HARMONICS], gaussians[:, MEAN] - tensor_like(gaussians, camera.position))
    image, alpha, _ = rasterization(
        means=gaussians[:, MEAN],
        quats=gaussians[:, ROTATION],
        scales=gaussians[:, SCALE].exp(),
        opacities=gaussians[:, OPACITY.start].sigmoid() * is_finite,
        colors=torch.cat([colours, extras], 1),
        viewmats=tensor_like(gaussians, view[None]),
        Ks=tensor_like(gaussians, [[[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]]),
        width=camera.width,
        height=camera.height,
        near_plane=NEAR,
        eps2d=BLUR,
    )
    return torch.cat([image[0, ..., :3], alpha[0], image[0, ..., 3:]], 2)
