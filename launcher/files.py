"""Files and folders that are whole or absent, whenever the writer is killed."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from .console import log

PARTIAL = ".partial-"  # starts the name of all that is not whole yet, or no longer


def sync(path: Path) -> None:
    """Returns once a file's contents, or a folder's list of names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing_beside(path: Path) -> Iterator[Path]:
    """Yields a path to write `path` at. If nothing is raised, that file and any written next to it replace theirs."""
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as aside:
        yield Path(aside, path.name)
        for written in sorted(Path(aside).iterdir(), key=lambda file: file.name == path.name):
            sync(written)
            written.replace(path.parent / written.name)
    sync(path.parent)


def write_text(path: Path, text: str) -> None:
    with writing_beside(path) as aside:
        aside.write_text(text, encoding="utf-8")


@contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which becomes `path` if nothing is raised."""
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as parent:
        # One level down, because a temporary folder is closed to the user's group.
        aside = Path(parent, path.name)
        aside.mkdir()
        yield aside
        for written in [*aside.rglob("*"), aside]:
            sync(written)
        aside.rename(path)
    sync(path.parent)


def remove_folder(path: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as doomed:
        path.rename(Path(doomed, path.name))


def remove_partial(folder: Path) -> None:
    """Clears away what killed writers left. The caller holds the folder's lock."""
    for leftover in folder.glob(f"{PARTIAL}*"):
        shutil.rmtree(leftover)


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Holds a lock that ends with this process, and that forked workers do not inherit.

    Without `wait`, raises BlockingIOError if another process has it.
    """
    with path.open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise BlockingIOError(f"{path} is locked") from None
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            log.warning(f"The file system of {path.parent} has no locks, so nothing stops a second writer.")
        yield


def is_locked(path: Path) -> bool:
    """By another process. Asking takes no lock, so it cannot get in a writer's way."""
    try:
        with path.open() as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    return False


def cached(name: str, key: object, build: Callable[[Path], None]) -> Path:
    """A folder in the user's cache, which `build` fills once for each `key` of JSON values.

    Of several processes that ask at once, one builds and the others wait.
    """
    root = Path(os.environ.get("LAUNCHER_CACHE") or user_cache_path("launcher"))
    folder = root / f"{name}-{digest([json.dumps(key, sort_keys=True)])[:16]}" / "ready"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.parent / "lock", wait=True):
            if not folder.exists():
                remove_partial(folder.parent)
                with writing_folder(folder) as aside:
                    build(aside)
    return folder


def digest(parts: Iterable[object]) -> str:
    """Of the bytes of NumPy arrays, and of the text of anything else."""
    found = hashlib.sha256()
    for part in parts:
        found.update(part.tobytes() if hasattr(part, "tobytes") else str(part).encode(errors="surrogateescape"))
    return found.hexdigest()


def stamp(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    """A cache key that changes when any of the files does."""
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
