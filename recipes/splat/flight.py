"""A fly-through that stays near the photos' cameras, since a fit says nothing of other places."""

from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation, Slerp
from torch import Tensor

from launcher import progress

from .cameras import Camera
from .fitting import Task
from .metrics import shown
from .renderers import choose, render
from .views import pick

MOST_STOPS, LONGEST_PATH = 16, 3.0  # the path is in viewing distances; a longer one would race
MILLISECONDS_PER_FRAME = 80


def path(cameras: list[Camera], frames: int) -> list[Camera]:
    """From an outermost camera, always on to the nearest that was not visited."""
    [(size, _)] = Counter((camera.width, camera.height) for camera in cameras).most_common(1)
    cameras = [camera for camera in cameras if (camera.width, camera.height) == size]
    poses = np.stack([np.concatenate([camera.position, camera.rotation.ravel() / 2]) for camera in cameras])
    left = pick(poses, MOST_STOPS, "farthest", np.random.default_rng(0))
    stops, times = [left.pop(min(1, len(left) - 1))], [0.0]
    while left and times[-1] < LONGEST_PATH:
        distances = np.linalg.norm(poses[left] - poses[stops[-1]], axis=1)
        stops.append(left.pop(int(distances.argmin())))
        times.append(times[-1] + distances.min() + 1e-6)
    first = cameras[stops[0]]
    if len(stops) == 1:
        return [
            first._replace(position=first.position + s * first.rotation[0]) for s in np.linspace(-0.05, 0.05, frames)
        ]
    moments = times[-1] * (1 - np.cos(np.linspace(0, np.pi, frames))) / 2
    rotations = Slerp(times, Rotation.from_matrix([cameras[stop].rotation for stop in stops]))(moments).as_matrix()
    # What is looked at moves in straight lines, so that the camera swings around a subject and not through it.
    subjects = np.stack([cameras[stop].position + cameras[stop].rotation[2] for stop in stops])
    subjects = np.column_stack([np.interp(moments, times, coordinate) for coordinate in subjects.T])
    return [first._replace(rotation=turn, position=at - turn[2]) for turn, at in zip(rotations, subjects, strict=True)]


def write(output: Path, task: Task, gaussians: Tensor, frames: int, background: float) -> None:
    """There and back, so that it loops."""
    renderer, images = choose(task.config.renderer, gaussians.device), []
    for camera in progress(path([task.capture.cameras[view] for view in task.context], frames), "Flying through"):
        image = shown(render(renderer, gaussians, camera), task, background)
        images.append(Image.fromarray((255 * image).round().byte().cpu().numpy()).quantize())
    rest = images[1:] + images[-2:0:-1]
    images[0].save(output, "GIF", save_all=True, append_images=rest, duration=MILLISECONDS_PER_FRAME, loop=0)
