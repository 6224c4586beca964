"""Checkpoint folders: written aside, synced and renamed, and checked against their manifest when read."""

import hashlib
import json
import re
import time
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .config import CheckpointConfig
from .console import log
from .errors import UserError
from .files import remove_folder, writing_folder

FORMAT = 1
MANIFEST, STATE = "manifest.json", "state.json"

Files = dict[str, bytes]


class DamagedError(UserError):
    pass


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"step_{step:08d}"

    def steps(self) -> list[int]:
        names = (re.fullmatch(r"step_(\d{8,})", path.name) for path in self.folder.glob("step_*"))
        return sorted(int(name[1]) for name in names if name)

    def write(self, step: int, best_step: int | None, files: Files) -> None:
        self.folder.mkdir(exist_ok=True)
        try:
            with writing_folder(self.path(step)) as aside:
                write_into(aside, step, best_step, files)
        except OSError:
            # After an error, several processes may save the same step, and one is enough.
            if not self.path(step).exists():
                raise

    def write_together(self, step: int, best_step: int | None, files: Files) -> None:
        """Every process writes its own files into one checkpoint, which the first completes."""
        from . import processes  # imports torch, which listing runs can do without

        self.folder.mkdir(exist_ok=True)
        with ExitStack() as stack:
            aside = processes.on_main(lambda: stack.enter_context(writing_folder(self.path(step))))
            parts = processes.gather(_write_files(aside, files))
            if processes.rank() == 0:
                _write_manifest(aside, step, best_step, {name: part[name] for part in parts for name in part})

    def newest_whole(self) -> tuple[int, list[int]]:
        """The newest step that passes its checksums, or 0, and the steps of the damaged ones after it."""
        damaged: list[int] = []
        for step in reversed(self.steps()):
            try:
                read(self.path(step))
                return step, damaged
            except DamagedError as error:
                log.warning(error)
                damaged.append(step)
        return 0, damaged

    def set_aside(self, step: int) -> None:
        target = self.folder.parent / "damaged" / f"{self.path(step).name}-{time.time_ns()}"
        target.parent.mkdir(exist_ok=True)
        self.path(step).rename(target)
        log.warning(f"Moved the damaged checkpoint to {target}.")

    def prune(self, config: CheckpointConfig) -> None:
        steps = self.steps()
        kept = {*steps[-config.keep :], *(step for step in steps if config.keep_every and not step % config.keep_every)}
        if len(kept) < len(steps):
            named = {self._best_named_by(step) for step in kept}
            for step in set(steps) - kept - named:
                remove_folder(self.path(step))

    def read_chosen(self, which: str, only: Collection[str]) -> Files:
        """Reads the checkpoint that `best`, `last` or a step means, even while training prunes."""
        while True:
            steps = self.steps()
            try:
                return read(self._choose(which, steps), only)
            except DamagedError as error:
                if steps == self.steps():
                    raise DamagedError(f"{error} Choose another of the steps {steps} with --checkpoint.") from None

    def _choose(self, which: str, steps: list[int]) -> Path:
        if not steps:
            raise UserError(f"{self.folder.parent} has no checkpoint yet. Wait for its first, or `launcher resume` it.")
        if which.lower() == "last":
            return self.path(steps[-1])
        if which.lower() == "best":
            return self.path(read_manifest(self.path(steps[-1]))["best_step"] or steps[-1])
        if (number := which.removeprefix("step_")).isdecimal() and int(number) in steps:
            return self.path(int(number))
        raise UserError(f"There is no checkpoint '{which}'. Choose best, last or one of {', '.join(map(str, steps))}.")

    def _best_named_by(self, step: int) -> int | None:
        try:
            return read_manifest(self.path(step))["best_step"]
        except DamagedError:
            return None


def write_into(folder: Path, step: int, best_step: int | None, files: Files) -> None:
    _write_manifest(folder, step, best_step, _write_files(folder, files))


def _write_files(folder: Path, files: Files) -> dict[str, str]:
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return {name: _digest(content) for name, content in files.items()}


def _write_manifest(folder: Path, step: int, best_step: int | None, digests: dict[str, str]) -> None:
    manifest = {"format": FORMAT, "step": step, "best_step": best_step, "sha256": digests}
    sealed = manifest | {"manifest_sha256": _digest(json.dumps(manifest).encode())}
    (folder / MANIFEST).write_text(json.dumps(sealed, indent=2), encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(_read_file(folder, MANIFEST))
        is_intact = manifest.pop("manifest_sha256") == _digest(json.dumps(manifest).encode())
        is_newer = manifest["format"] > FORMAT
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedError(f"The checkpoint {folder} is damaged: {MANIFEST} cannot be read.") from None
    if is_newer:
        raise UserError(f"{folder} has format {manifest['format']}, and this launcher reads {FORMAT}. Upgrade it.")
    if not is_intact:
        raise DamagedError(f"The checkpoint {folder} is damaged: {MANIFEST} was altered.")
    return manifest


def read(folder: Path, only: Collection[str] | None = None) -> Files:
    files = {}
    for name, digest in read_manifest(folder)["sha256"].items():
        if only is None or re.sub(r"\.shard-\d+", "", name) in only:
            files[name] = _read_file(folder, name)
            if _digest(files[name]) != digest:
                raise DamagedError(f"The checkpoint {folder} is damaged: {name} is truncated or altered.")
    return files


def _read_file(folder: Path, name: str) -> bytes:
    try:
        return (folder / name).read_bytes()
    except FileNotFoundError:
        raise DamagedError(f"The checkpoint {folder} is damaged: {name} is missing.") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
