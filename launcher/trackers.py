"""Views of a run in other tools. `metrics.jsonl` is the record, so a view that fails never stops training."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .config import Config
from .console import log
from .run_folder import RunFolder

SECONDS_TO_CONNECT = 30
SECONDS_TO_FINISH = 30


class Wandb:
    def __init__(self, config: Config, folder: RunFolder, is_on: bool) -> None:
        self.run: Any = None
        self.uploads = config.wandb.upload
        if not is_on:
            return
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
            self.run.config.update(asdict(config), allow_val_change=True)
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

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning(f"wandb failed, and training goes on without it: {error}")
            self.run = None
