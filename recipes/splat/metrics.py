"""Scores a scene optimizer on held-out views, beside Adam from the same start and with the same views."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from . import adam
from .fitting import SceneOptimizer, Start, Task
from .losses import ssim
from .model import Splatter

HORIZONS = (0, 10, 50, 200)
QUICK_HORIZONS = (0, 10)


def shown(image: Tensor, task: Task, background: float) -> Tensor:
    """RGB from RGBA. The renderings of an opaque capture lie on black, as they did while it was fitted."""
    return (image[..., :3] + task.capture.is_transparent * background * (1 - image[..., 3:])).clamp(0, 1)


def psnr(image: Tensor, photo: Tensor) -> float:
    return float(-10 * (image - photo).square().mean().clamp(min=1e-10).log10())


def quality(task: Task, gaussians: Tensor, background: float) -> dict[str, float]:
    """Means over the held-out views."""
    scores = []
    for view in task.capture.held_out:
        image = shown(task.render(gaussians, view), task, background)
        photo = shown(task.capture.view(view, gaussians.device).photo, task, background)
        scores.append([psnr(image, photo), float(ssim(image[None], photo[None]))])
    return dict(zip(("psnr", "ssim"), np.mean(scores, axis=0).tolist(), strict=True))


def score(model: Splatter, task: Task, start: Start, horizons: Sequence[int], background: float) -> dict[str, float]:
    """The learned optimizer runs once. Adam runs afresh for each horizon, with that horizon's rates."""
    warm_up = adam.tuned(task, 1)  # so that no compilation is timed
    task.run(warm_up, task.begin(warm_up, start), 1)
    adams: dict[str, float] = {}
    for horizon in horizons:
        adams |= dict(_along(task, adam.tuned(task, horizon), start, [horizon], background))
    is_adam = model.config.optimizer.name == "adam"
    own = adams if is_adam else dict(_along(task, model.scene_optimizer(task, 0), start, horizons, background))
    return own | {f"adam_{name}": value for name, value in adams.items()}


def _along(
    task: Task, optimizer: SceneOptimizer | None, start: Start, horizons: Sequence[int], background: float
) -> Iterator[tuple[str, float]]:
    fit, seconds = task.begin(optimizer, start), 0.0
    for horizon in horizons:
        began = time.perf_counter()
        fit = task.run(optimizer, fit, horizon - fit.step)
        fit.gaussians[0, 0].item()  # waits for a GPU
        seconds += time.perf_counter() - began
        for name, value in (quality(task, fit.gaussians, background) | {"seconds": seconds}).items():
            yield f"{name}_{horizon}", value
