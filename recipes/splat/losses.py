"""How renderings differ from photos. Images are (views, height, width, channels)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .config import ErrorConfig

WINDOW, SIGMA = 11, 1.5
LOWEST_MSE = 1e-4  # 40 dB, where the logarithm levels off


def _blur(images: Tensor) -> Tensor:
    taps = (-(torch.arange(WINDOW, device=images.device) - WINDOW // 2).square() / (2 * SIGMA**2)).exp()
    channels = images.shape[3]
    taps = (taps / taps.sum()).to(images.dtype).repeat(channels, 1, 1, 1)
    with torch.autocast(images.device.type, enabled=False):
        across = functional.conv2d(images.contiguous().permute(0, 3, 1, 2), taps, padding="same", groups=channels)
        return functional.conv2d(across, taps.mT, padding="same", groups=channels).permute(0, 2, 3, 1)


class _Blur(torch.autograd.Function):
    """A blur is its own transpose, and torch's forward convolution is several times as fast as its backward."""

    @staticmethod
    def forward(context: Any, images: Tensor) -> Tensor:
        return _blur(images)

    @staticmethod
    def backward(context: Any, pull: Tensor) -> Tensor:
        return _blur(pull)


def ssim(images: Tensor, photos: Tensor) -> Tensor:
    """Of each view (Wang et al., 2004), with zeros beyond the border, as Gaussian splatting's papers take it."""
    x, y = images.contiguous(), photos.contiguous()
    moments = _Blur.apply(torch.cat([x, y, x * x + y * y, x * y], 3))
    mean_x, mean_y, squares, products = moments.permute(0, 3, 1, 2).contiguous().chunk(4, 1)
    both, each = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    similarity = (
        (2 * both + 0.01**2) * (2 * (products - both) + 0.03**2) / ((each + 0.01**2) * (squares - each + 0.03**2))
    )
    return similarity.mean((1, 2, 3))


def error(images: Tensor, photos: Tensor, weights: ErrorConfig, is_transparent: bool) -> Tensor:
    """Of each view, from RGBA. Alpha counts only where photos have one, so that empty space stays empty."""
    difference = images - photos if is_transparent else (images - photos)[..., :3]
    total = images.new_zeros(len(images))
    if weights.l1:
        total = total + weights.l1 * difference.abs().mean((1, 2, 3))
    if weights.ssim:
        total = total + weights.ssim * (1 - ssim(images[..., :3], photos[..., :3]))
    if weights.mse or weights.log_mse:
        mse = difference.square().mean((1, 2, 3))
        total = total + weights.mse * mse + weights.log_mse * (mse / LOWEST_MSE).log1p()
    return total
