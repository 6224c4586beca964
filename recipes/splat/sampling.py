"""`launcher sample`: fits one capture, and writes the Gaussians, held-out views or a fly-through."""

from pathlib import Path

from torch import Tensor

from launcher import UserError, log, progress, some

from . import flight, formats, index, metrics, photos, ply
from .capture import Capture
from .config import SplatConfig
from .data import Library
from .fitting import Start, Task
from .model import Splatter


def read_input(source: Path, config: SplatConfig) -> Capture:
    found = formats.find_captures(source)
    if len(found) > 1:
        raise UserError(f"--input {source} holds {len(found)} captures: {some(list(found))}. Give one of them.")
    [(name, path)] = found.items()
    capture = photos.develop(name, formats.read(path), config.data, "test", config.data.max_size)
    if not config.data.index:
        return capture
    # The index may have been that of the training data, which need not be here.
    if not Path(config.data.index).is_file():
        log.warning(f"data.index: {config.data.index} is not here, so the views are chosen as without it.")
        return capture
    entries = index.read(Path(config.data.index))
    index.tell_unnamed(entries, [name])
    return index.apply(entries, capture)


def held_out(library: Library, config: SplatConfig) -> Capture:
    if config.sample.scene >= (count := len(library.names("test"))):
        raise UserError(
            f"sample.scene is {config.sample.scene}, and the test data has {count} scenes. Or give --input."
        )
    return library.load("test", config.sample.scene)


def require_held_out(capture: Capture) -> None:
    if not capture.held_out:
        raise UserError(f"{capture.name} has one photo, so none can be held out. It can only go into a .ply or a .gif.")


def fit(model: Splatter, task: Task, start: Start, steps: int) -> Tensor:
    optimizer = model.scene_optimizer(task, steps)
    current = task.begin(optimizer, start)
    for _ in progress(range(steps), f"Fitting {task.capture.name}"):
        current = task.advance(optimizer, current)
    return current.gaussians


def write(output: Path, model: Splatter, capture: Capture, config: SplatConfig) -> None:
    kind, background, steps = output.suffix.lower(), config.data.background, config.sample.steps
    if kind == ".png":
        require_held_out(capture)
    holds_out = kind == ".png" or capture.split_by != "us"
    task = Task(capture, capture.context if holds_out else list(range(len(capture.cameras))), config.seed, config.model)
    start = model.start(task, config.data.max_points, config.sample.fill)
    log.info(
        f"{capture.name}: {len(capture.points):,} points. Fitting {len(start.gaussians):,} Gaussians to "
        f"{len(task.context)} of {len(capture.cameras)} photos: {steps} steps, {config.model.optimizer.name}"
    )
    gaussians = fit(model, task, start, steps)
    if holds_out:
        scores = metrics.quality(task, gaussians, background)
        log.info(f"On {len(capture.held_out)} held-out photos: PSNR {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}")
    if kind == ".ply":
        ply.write(output, gaussians, capture)
    elif kind == ".gif":
        flight.write(output, task, gaussians, config.sample.frames, background)
    else:
        from .plots import comparison

        comparison(task, gaussians, steps, background).savefig(output, format="png")
