"""Measures one command."""

import os
import subprocess
import sys
import time


def launch(*arguments):
    """The seconds and the peak megabytes of one command."""
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "launcher", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"launcher {' '.join(arguments)} failed")
    return time.monotonic() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
