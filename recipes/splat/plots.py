"""Held-out views beside their photos, and scores against steps and time."""

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from launcher import new_figure, set_title

from .fitting import Task
from .metrics import HORIZONS, psnr, shown

MOST_VIEWS = 4
INCHES_PER_VIEW = 3.2


def comparison(task: Task, gaussians: Tensor, steps: int, background: float) -> Figure:
    capture = task.capture
    places = np.linspace(0, len(capture.held_out) - 1, min(MOST_VIEWS, len(capture.held_out))).round()
    views = [capture.held_out[int(place)] for place in places]
    cameras = [capture.cameras[view] for view in views]
    shapes = [camera.width / camera.height for camera in cameras]
    height = INCHES_PER_VIEW / max(1, *shapes)
    size = (max(height * sum(shapes), 2.5) + 0.4, 2 * height + 0.7)
    figure = new_figure(*size, dpi=max(100, max(camera.height for camera in cameras) / height))
    axes = figure.subplots(2, len(views), squeeze=False, width_ratios=shapes, subplot_kw={"xticks": [], "yticks": []})
    for (above, below), view in zip(axes.T, views, strict=True):
        photo = shown(capture.view(view, gaussians.device).photo, task, background)
        image = shown(task.render(gaussians, view), task, background)
        above.imshow(photo.cpu().numpy())
        below.imshow(image.cpu().numpy())
        name = capture.photo_names[view] if capture.photo_names else f"view {view}"
        set_title(above, name[-16:])
        set_title(below, f"{psnr(image, photo):.1f} dB")
    axes[0, 0].set_ylabel("Held-out photo")
    axes[1, 0].set_ylabel(f"After {steps} steps")
    return figure


def curves(means: dict[str, float], optimizer: str) -> Figure:
    figure = new_figure(8, 5.5)
    axes = figure.subplots(2, 2, sharex="col", sharey="row")
    labels = {"": "Learned" if optimizer == "learned" else "No optimizer"} if optimizer != "adam" else {}
    for prefix, label in (labels | {"adam_": "Adam, tuned for each horizon"}).items():
        seconds = [means[f"{prefix}seconds_{steps}"] for steps in HORIZONS]
        for row, metric in zip(axes, ("psnr", "ssim"), strict=True):
            for axis, across in zip(row, (HORIZONS, seconds), strict=True):
                values = [means[f"{prefix}{metric}_{steps}"] for steps in HORIZONS]
                axis.plot(across, values, "o--" if prefix else "o-", color="C1" if prefix else "C0", label=label)
                axis.grid(alpha=0.3)
    axes[1, 0].set_xscale("symlog", linthresh=HORIZONS[1], linscale=0.5)
    axes[1, 0].set_xticks(HORIZONS, map(str, HORIZONS))
    axes[0, 0].set_ylabel("Held-out PSNR (dB)")
    axes[1, 0].set(xlabel="Steps", ylabel="Held-out SSIM")
    axes[1, 1].set_xlabel("Seconds per scene")
    axes[0, 0].legend(loc="lower right")
    return figure
