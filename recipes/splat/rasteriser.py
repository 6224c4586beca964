"""The compiled CPU rasteriser: hands fixed pieces of the work to threads, and joins them in a fixed order."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .blending import BAND, add_rows, blend, blend_backward
from .cameras import Camera
from .projection import DEPTH, MOMENT_COLUMNS, REACH, SPLAT_COLUMNS, V, project, project_backward

GAUSSIANS_PER_JOB = 4096

_pool = cache(ThreadPoolExecutor)


def _run(job: Callable[[Any], Any], pieces: Iterable[Any]) -> list[Any]:
    threads = torch.get_num_threads()
    return list(map(job, pieces) if threads == 1 else _pool(threads).map(job, pieces))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32).contiguous().numpy()


def draw(gaussians: Tensor, camera: Camera, maps: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """See `renderers.Renderer`."""
    values = _array(gaussians)
    view = (
        tuple(map(tuple, camera.rotation.astype(float).tolist())),
        tuple(camera.position.astype(float).tolist()),
        (float(camera.fx), float(camera.cx), float(camera.width)),
        (float(camera.fy), float(camera.cy), float(camera.height)),
    )
    chunks = [slice(start, start + GAUSSIANS_PER_JOB) for start in range(0, len(values), GAUSSIANS_PER_JOB)]
    splats = np.zeros((len(values), SPLAT_COLUMNS), np.float32)
    _run(lambda chunk: project(values[chunk], view, splats[chunk]), chunks)

    # Positive floats sort as their bits do. With the index below them, a fast unstable sort breaks ties alike.
    seen = np.flatnonzero(splats[:, DEPTH])
    order = np.sort(splats[seen, DEPTH].view(np.int32).astype(np.int64) << 32 | seen) & 0xFFFFFFFF
    centres, reaches = splats[order, V], splats[order, REACH]
    bands = {top: order[abs(centres - (top + BAND / 2)) < reaches + BAND / 2] for top in range(0, camera.height, BAND)}
    image = np.empty((camera.height, camera.width, 4), np.float32)
    _run(lambda top: blend(splats.take(bands[top], 0), top, image[top : top + BAND]), bands)

    def pull_back(pull: Tensor) -> Tensor:
        pulls = _array(pull)

        def band_moments(top: int) -> np.ndarray:
            return blend_backward(splats.take(bands[top], 0), top, image[top : top + BAND], pulls[top : top + BAND])

        moments = np.zeros((len(values), MOMENT_COLUMNS + maps), np.float32)
        for members, part in zip(bands.values(), _run(band_moments, bands), strict=True):
            add_rows(moments, members, part)
        result = np.zeros((len(values), values.shape[1] + maps), np.float32)
        result[:, values.shape[1] :] = moments[:, MOMENT_COLUMNS:]
        _run(lambda chunk: project_backward(values[chunk], view, splats[chunk], moments[chunk], result[chunk]), chunks)
        return torch.from_numpy(result).to(gaussians)

    return torch.from_numpy(image.copy()).to(gaussians), pull_back
