"""Messages about a capture, which training may load many times."""

from functools import cache

from launcher import log

NAMES_SHOWN = 3


@cache
def tell_once(message: str) -> None:
    log.info(message)


@cache
def warn_once(message: str) -> None:
    log.warning(message)


def some(names: list[str]) -> str:
    return ", ".join(names[:NAMES_SHOWN]) + (", ..." if len(names) > NAMES_SHOWN else "")
