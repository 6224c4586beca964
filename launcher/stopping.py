"""Signals and time limits. They only ask for a stop, which all processes make together at the end of a step."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
OUT_OF_TIME = 75  # EX_TEMPFAIL
SECONDS_TO_EXIT = 2  # left at a time limit for a save that was never timed, and for Python to shut down
SLURM_SECONDS_TO_EXIT = 30  # a shared file system can stall, and SLURM ends a job without mercy


class Stopper:
    def __init__(self, max_seconds: float | None, job_end: float | None, started: float) -> None:
        self.signal = 0
        self.deadline = math.inf
        if max_seconds is not None:
            self.deadline = started + max_seconds - min(SECONDS_TO_EXIT, max_seconds / 10)
        if job_end is not None:
            margin = min(SLURM_SECONDS_TO_EXIT, max(job_end - started, 0) / 4)
            self.deadline = min(self.deadline, job_end - margin)
        self.longest_round = 0.0
        self.last_asked = time.time()

    @contextmanager
    def listening(self) -> Iterator[None]:
        self.last_asked = time.time()
        numbers = SIGNALS if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                # One Ctrl-C to `accelerate launch` arrives as two signals, and the second must not change our status.
                signal.signal(number, signal.SIG_IGN if self.signal else handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        self.signal = self.signal or number

    def request(self) -> int:
        """The exit status that this process would stop with now, or 0. Asked once a step."""
        now = time.time()
        self.longest_round, self.last_asked = max(self.longest_round, now - self.last_asked), now
        if self.signal:
            return 128 + self.signal
        # Going on costs this step's evaluation and save, and then a whole further round.
        return OUT_OF_TIME if now + 2 * self.longest_round > self.deadline else 0


def ignore_signals(_: int) -> None:
    """For a data worker, which must outlive a signal until its parent has saved."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
