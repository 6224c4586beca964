"""What the user sees: messages, progress bars on a terminal and plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 10

log = logging.getLogger("launcher")


class _Terminal(logging.Handler):
    """News goes to standard output, which stays a terminal under `accelerate launch` when standard error does not."""

    def emit(self, record: logging.LogRecord) -> None:
        is_news = record.levelno < logging.WARNING
        stream = sys.stdout if is_news else sys.stderr
        try:
            tqdm.write(self.format(record) if is_news else f"{record.levelname.lower()}: {self.format(record)}", stream)
            stream.flush()
        except OSError:
            # Ctrl-C also ends the `tee` that we write to, and the run must still be saved.
            self.handleError(record)


def _escape_raw_bytes(record: logging.LogRecord) -> bool:
    """A file's name need not be UTF-8, and a message with its raw bytes could be neither shown nor logged."""
    record.msg, record.args = record.getMessage().encode(errors="backslashreplace").decode(), ()
    return True


log.addFilter(_escape_raw_bytes)
log.addHandler(_Terminal())
log.setLevel(logging.INFO)
log.propagate = False


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the write that matters."""


@contextmanager
def copied_to(path: Path) -> Iterator[None]:
    """Appends every message to a file as well."""
    handler = _File(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def quiet() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


@cache
def tell_once(message: str, is_warning: bool = False) -> None:
    """For news of an input that is read many times."""
    log.log(logging.WARNING if is_warning else logging.INFO, message)


def progress(items: Iterable[T], label: str, total: int | None = None, done: int = 0) -> Iterator[T]:
    """Yields the items, and shows how far they have come once that takes a while."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    if not log.isEnabledFor(logging.INFO):
        yield from items
    elif sys.stdout.isatty():
        yield from tqdm(items, label, total, initial=done, file=sys.stdout, leave=False, delay=1, dynamic_ncols=True)
    else:
        start = last_line = time.monotonic()
        for count, item in enumerate(items, done + 1):
            yield item
            if (now := time.monotonic()) - last_line > SECONDS_BETWEEN_LINES:
                last_line = now
                log.info(tqdm.format_meter(count, total or 0, now - start, ncols=0, prefix=label, initial=done))


def table(rows: Mapping[str, object]) -> str:
    width = max(map(len, rows), default=0)
    return "\n".join(f"  {name:<{width}}  {_shown(value)}" for name, value in rows.items())


def columns(rows: Sequence[Mapping[str, object]]) -> str:
    """Rows with the same keys, under those as a header."""
    cells = [list(rows[0]), *(["-" if value is None else _shown(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def line(values: Mapping[str, object]) -> str:
    return "  ".join(f"{name} {_shown(value)}" for name, value in values.items())


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
