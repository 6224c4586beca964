"""Views of a run. `metrics.jsonl` is the record, so a view that fails never stops training."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from textwrap import indent
from typing import Any

import numpy as np
from PIL import Image

from .config import Config, as_json
from .config_loader import to_yaml
from .console import log
from .run_folder import RunFolder

SECONDS_TO_FIRST_CURVES, SHARE_FOR_CURVES = 10, 0.01
SECONDS_TO_CONNECT = 30
SECONDS_TO_FINISH = 30


class Tracker(ABC):
    name: str
    run: Any = None  # None once it has failed

    @abstractmethod
    def log(self, row: Mapping[str, float], pictures: Mapping[str, Path]) -> None: ...

    @abstractmethod
    def close(self, exit_status: int) -> None: ...

    def upload(self, checkpoint: Path, step: int, is_best: bool) -> None:
        return

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning(f"{self.name} failed, and training goes on without it: {error}")
            self.run = None


def start_trackers(config: Config, folder: RunFolder, first_step: int) -> list[Tracker]:
    """`first_step` is the first whose row is still to come."""
    return [
        *([Curves(config, folder)] if config.log.curves else []),
        *([TensorBoard(config, folder, first_step)] if config.tensorboard.enabled else []),
        *([Wandb(config, folder)] if config.wandb.enabled else []),
    ]


class Curves(Tracker):
    """Redraws `curves.png` at the end, and before that as often as a small share of the time allows."""

    name = "Drawing the curves"

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self.run, self.metric = folder, config.eval.metric
        self.next_drawing = time.monotonic() + SECONDS_TO_FIRST_CURVES

    def log(self, row: Mapping[str, float], pictures: Mapping[str, Path]) -> None:
        if (started := time.monotonic()) >= self.next_drawing:
            self._draw()
            self.next_drawing = started + (time.monotonic() - started) / SHARE_FOR_CURVES

    def close(self, exit_status: int) -> None:
        self._draw()

    def _draw(self) -> None:
        with self._tolerating_failure():
            if self.run is not None and (rows := self.run.rows()):
                from .curves import draw_curves

                keys = [key for row in rows for key in row if key.startswith("val/")]
                watched = [key for key in keys if f"/{key}".endswith(f"/{self.metric}")]
                self.run.draw("curves", draw_curves({"": rows}, (watched or keys)[:1]))


class TensorBoard(Tracker):
    name = "TensorBoard"

    def __init__(self, config: Config, folder: RunFolder, first_step: int) -> None:
        with self._tolerating_failure():
            from torch.utils.tensorboard import SummaryWriter

            # The purge hides what a killed run logged after its last checkpoint.
            self.run = SummaryWriter(folder.path / "tensorboard", purge_step=first_step)
            self.run.add_text("config", indent(to_yaml(config), "    "), first_step)  # indented, Markdown is text

    def log(self, row: Mapping[str, float], pictures: Mapping[str, Path]) -> None:
        if self.run is not None:
            with self._tolerating_failure():
                for key in row.keys() - {"step"}:
                    self.run.add_scalar(key, row[key], row["step"])
                for name, path in pictures.items():
                    with Image.open(path) as image:
                        self.run.add_image(f"pictures/{name}", np.asarray(image), row["step"], dataformats="HWC")
                self.run.flush()

    def close(self, exit_status: int) -> None:
        if self.run is not None:
            with self._tolerating_failure():
                self.run.close()


class Wandb(Tracker):
    name = "wandb"

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self.uploads = config.wandb.upload
        identity = folder.read("wandb.json") or {"id": secrets.token_hex(8)}
        folder.write("wandb.json", identity)
        with self._tolerating_failure():
            import wandb

            self.run = wandb.init(
                id=identity["id"],
                resume="allow",
                project=config.wandb.project,
                entity=config.wandb.entity,
                name=config.wandb.name or folder.path.resolve().name,
                mode=config.wandb.mode,
                dir=folder.path,
                settings=wandb.Settings(
                    console="off",
                    init_timeout=SECONDS_TO_CONNECT,
                    login_timeout=SECONDS_TO_CONNECT,
                    finish_timeout=SECONDS_TO_FINISH,
                ),
            )
            self.run.config.update(as_json(config), allow_val_change=True)
            # wandb's own step never goes back, so it would drop the rows that follow a resume.
            self.run.define_metric("*", step_metric="step")

    def log(self, row: Mapping[str, float], pictures: Mapping[str, Path]) -> None:
        if self.run is not None:
            with self._tolerating_failure():
                import wandb

                self.run.log({**row, **{f"pictures/{name}": wandb.Image(path) for name, path in pictures.items()}})

    def upload(self, checkpoint: Path, step: int, is_best: bool) -> None:
        if self.run is not None and self.uploads:
            with self._tolerating_failure():
                import wandb

                artifact = wandb.Artifact(self.run.id, type="model", metadata={"step": step})
                artifact.add_dir(str(checkpoint), policy="mutable")  # takes a copy, so pruning cannot undercut it
                self.run.log_artifact(artifact, aliases=["latest", f"step-{step}", *(["best"] if is_best else [])])

    def close(self, exit_status: int) -> None:
        if self.run is not None:
            with self._tolerating_failure():
                self.run.finish(exit_status)
