"""Measures one command."""

import os
import resource
import subprocess
import sys
from typing import NamedTuple

MEMORY_CAP = 8 * 2**30  # of address space, of which torch alone maps over 1 GB


class Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float


def launch(*arguments, status=0):
    command = [sys.executable, "-m", "launcher", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=_cap_memory if status else None)
    _, ending, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ending) != status:
        sys.exit(f"{' '.join(command)} did not end with status {status}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(usage.ru_utime + usage.ru_stime, megabytes)


def _cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
