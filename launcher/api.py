"""The commands as functions, for scripts and notebooks. They give the same results."""

import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import inference, training
from .config_loader import as_overrides
from .inference import Trained
from .lookup import name_of
from .recipe import Recipe
from .run_folder import RunFolder
from .stopping import SIGNALS

Place = str | Path
Overrides = Mapping[str, Any] | Sequence[str]  # {"train.steps": 10}, {"train": {"steps": 10}} or ["train.steps=10"]


def train(
    recipe: Place | type[Recipe[Any]],
    overrides: Overrides = (),
    *,
    config: Place | Sequence[Place] = (),
    run_dir: Place | None = None,
    resume: bool = False,
) -> Path:
    """Starts a run, and returns its folder. With `resume`, it continues the run in `run_dir` if there is one."""
    name = name_of(recipe) if isinstance(recipe, type) else str(recipe)
    configs = [config] if isinstance(config, str | Path) else config
    configured = training.configure(name, list(map(str, configs)), as_overrides(overrides))
    return _run(lambda: training.train(configured, _path(run_dir), resume))


def resume(run: Place | None = None, overrides: Overrides = (), *, reset_optimizer: bool = False) -> Path:
    """Continues or extends a run, the newest if none is named, and returns its folder."""
    return _run(lambda: training.resume(_path(run), as_overrides(overrides), reset_optimizer))


def load(run: Place | None = None, overrides: Overrides = (), *, checkpoint: str | int = "best") -> Trained:
    """A run's or an export's model, with `evaluate` and `sample`."""
    return inference.load(_path(run), str(checkpoint), as_overrides(overrides))


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place).expanduser()


def _run(call: Callable[[], tuple[RunFolder, int]]) -> Path:
    """A signal saves the run, and then has the effect that it would have had, such as a KeyboardInterrupt."""
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    folder, status = call()
    if status > 128:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.raise_signal(status - 128)
    return folder.path
