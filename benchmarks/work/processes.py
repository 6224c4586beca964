"""A step that is mostly compute, four graphs through a five-block MeshGraphNet, by one process and by two."""

import json
import subprocess
import sys

from turns import serve

from launcher.check import loopback_environments

COMMAND = [
    *(sys.executable, "-m", "launcher", "profile", "--recipe", "meshgraphnet", "--config", "paper", "--json"),
    *("--steps", "4", "--warmup", "2", "model.blocks=5", "data.embedded={train: 1, val: 0, test: 0, frames: 5}"),
    *("train.batch_size=4", "train.workers=0", "train.threads=1", "train.device=cpu"),
]


def turn(processes):
    job = [subprocess.Popen(COMMAND, env=env, stdout=subprocess.PIPE) for env in loopback_environments(processes)]
    first, *_ = [process.communicate()[0] for process in job]
    return max(report["seconds"]["step"] for report in json.loads(first))


def one_process(_):
    return lambda: turn(1)


def two_processes(_):
    return lambda: turn(2)


if __name__ == "__main__":
    serve(globals())
