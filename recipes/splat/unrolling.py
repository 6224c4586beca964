"""The loss of meta-training: how well the target views come out over a few steps of the scene optimizer."""

from typing import NamedTuple

import torch
from torch import Tensor

from .config import MetaConfig
from .fitting import Fit, SceneOptimizer, Task
from .losses import error


class Unrolled(NamedTuple):
    loss: Tensor
    gain: Tensor  # how far the error fell from before the first step to after the last
    fit: Fit


def unroll(
    task: Task, optimizer: SceneOptimizer | None, fit: Fit, targets: list[int], steps: int, config: MetaConfig
) -> Unrolled:
    photos = [task.capture.view(view, fit.gaussians.device).photo for view in targets]

    def target_error(gaussians: Tensor) -> Tensor:
        pairs = [(task.render(gaussians, view)[None], photo[None]) for view, photo in zip(targets, photos, strict=True)]
        return torch.cat([error(*pair, config.loss, task.capture.is_transparent) for pair in pairs]).mean()

    history = [target_error(fit.gaussians)]
    for _ in range(steps if optimizer else 0):
        # The optimizer would mend part of an earlier step's fault, which a gradient held fixed knows nothing of.
        fit = fit._replace(gaussians=fit.gaussians.detach().lerp(fit.gaussians, config.carry))
        fit = task.advance(optimizer, fit)
        history.append(target_error(fit.gaussians))
    errors = torch.stack(history)
    weights = config.discount ** torch.arange(len(errors) - 1, -1, -1, device=errors.device)
    if not history[0].requires_grad and len(errors) > 1:
        weights[0] = 0  # the start counts only if the initializer is being trained
    # The earlier error is held fixed, or the penalty would also reward making it worse.
    rises = (errors[1:] - errors[:-1].detach()).relu().sum()
    loss = ((weights * errors).sum() + config.rise * rises) / weights.sum()
    return Unrolled(loss, (errors[0] - errors[-1]).detach(), fit)
