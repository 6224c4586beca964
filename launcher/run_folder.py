"""A run's folder: its config, its records and its lock."""

import json
import math
import mmap
import os
import platform
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .checkpoints import MANIFEST, Checkpoints
from .console import log
from .errors import UserError, nearest
from .files import is_locked, locked, remove_partial, sync, write_text, writing_beside

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RUNS = Path("runs")
STATUS = "status.json"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.yaml"
        self.metrics_file = path / "metrics.jsonl"
        self.log_file = path / "train.log"
        self.checkpoints = Checkpoints(path / "checkpoints")

    @classmethod
    def create_under_runs(cls, recipe: str) -> Self:
        name = f"{Path(recipe).name.removesuffix('.py')}-{datetime.now():%Y%m%d-%H%M%S}"
        for attempt in count(1):
            path = RUNS / (name if attempt == 1 else f"{name}-{attempt}")
            try:
                path.mkdir(parents=True)
                break
            except FileExistsError:
                continue
        return cls(path)

    @classmethod
    def under(cls, root: Path) -> list[Self]:
        """The runs in a folder and in the sweeps there, in the order of their start."""
        files = [*root.glob("*/environment.json"), *root.glob("*/*/environment.json")]
        runs = [cls(file.parent) for file in sorted(files) if file.with_name("config.yaml").exists()]
        return sorted(runs, key=lambda run: run._start())

    @classmethod
    def find(cls, path: Path | None) -> Self:
        """The run at `path`, or the one under `runs/` that was started last."""
        runs = [] if path and cls(path).config_file.is_file() else cls.under(RUNS)
        if path is None:
            if not runs:
                raise UserError(
                    f"There is no run under {RUNS}/. Name a run folder, or start one with `launcher train`."
                )
            newest = runs[-1]
            log.info(f"Using the newest run, {newest.path}")
            return newest
        if not (path / "config.yaml").is_file():
            problem = "holds no config.yaml, so it is not a run folder" if path.exists() else "does not exist"
            hint = nearest(str(path), (str(run.path) for run in runs[-10:])) if runs else ""
            raise UserError(f"The run {path} {problem}. {hint}".strip())
        return cls(path)

    def command(self, name: str) -> str:
        """A command on this run, as the user would type it."""
        return f"launcher {name} {shlex.quote(str(self.path))}"

    def is_taken(self) -> bool:
        return any(path.exists() for path in (self.config_file, self.metrics_file, self.checkpoints.folder))

    def is_export(self) -> bool:
        return (self.path / MANIFEST).exists()

    def is_being_written(self) -> bool:
        return is_locked(self.path / ".lock")

    def _start(self) -> str:
        try:
            return self.read("environment.json").get("time", "")
        except UserError:
            return ""

    @contextmanager
    def as_only_writer(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.path / ".lock", wait=False))
            except BlockingIOError:
                raise UserError(f"Another process is training {self.path}. Wait for it, or stop it first.") from None
            remove_partial(self.path)
            remove_partial(self.checkpoints.folder)
            yield

    def read(self, name: str) -> dict[str, Any]:
        path = self.path / name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise UserError(f"{path} is damaged: {error}. Restore or delete it.") from None

    def write(self, name: str, values: Mapping[str, Any]) -> None:
        write_text(self.path / name, json.dumps(values, indent=2) + "\n")

    def append(self, name: str, row: Mapping[str, Any]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.write(strict_json(row) + "\n")

    def rows(self) -> list[dict[str, Any]]:
        """Those of `metrics.jsonl`, without one that is being written."""
        lines = self.metrics_file.read_bytes().split(b"\n")[:-1] if self.metrics_file.exists() else []
        try:
            return list(map(json.loads, lines))
        except ValueError as error:
            raise UserError(f"{self.metrics_file} is damaged: {error}.") from None

    def draw(self, name: str, figure: "Figure") -> Path:
        path = self.path / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        with writing_beside(path) as aside:
            figure.savefig(aside)
        return path

    def sync_metrics(self) -> None:
        self.metrics_file.touch()
        sync(self.metrics_file)

    def drop_metrics_after(self, step: int) -> None:
        """Removes the rows that a resumed run will write again, and a torn line. Reads no more than it drops."""
        if not self.metrics_file.exists() or not self.metrics_file.stat().st_size:
            return
        with self.metrics_file.open("r+b") as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
                end = text.rfind(b"\n") + 1
                while end and _step_of(text[(start := text.rfind(b"\n", 0, end - 1) + 1) : end]) > step:
                    end = start
            file.truncate(end)


def strict_json(row: Mapping[str, Any]) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps({k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()})


def environment(recipe_folder: Path, processes: int) -> dict[str, Any]:
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        commit = subprocess.run(command, cwd=recipe_folder, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        commit = ""
    return {
        "time": datetime.now(UTC).isoformat(),
        "host": platform.node(),
        "job_id": os.environ.get("SLURM_JOB_ID"),
        "git_commit": commit or None,
        "processes": processes,
        "versions": {
            "python": platform.python_version(),
            **{name: version(name) for name in ("science-launcher", "torch", "accelerate", "numpy")},
        },
    }


def _step_of(line: bytes) -> float:
    try:
        return json.loads(line)["step"]
    except ValueError:
        return math.inf
