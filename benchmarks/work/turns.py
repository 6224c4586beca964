"""A contender's side of speed.py. It is a function that sets up, and returns one that times a turn."""

import json
import os
import resource
import sys
import time


def serve(contenders):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # progress bars still cost their time
    turn = contenders[sys.argv[1].lower()](sys.argv[2])
    for _ in sys.stdin:
        seconds = turn()
        peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        megabytes = peak // (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps({"seconds": seconds, "megabytes": megabytes}), file=answers, flush=True)


def timed(step, count):
    """A turn that gives the mean seconds of some steps."""

    def turn():
        started = time.perf_counter()
        for _ in range(count):
            step()
        return (time.perf_counter() - started) / count

    return turn


def our_steps(name, preset, settings):
    """A function that takes a step as the loop does, loading included; and the trainer."""
    from launcher import processes, training
    from launcher.step import Stepper
    from launcher.trainer import Trainer

    fixed = ["train.device=cpu", "train.precision=fp32", "train.threads=1", "eval.every=0"]
    recipe = training.configure(name, [preset], [*fixed, *settings])
    trainer = Trainer(recipe, processes.start(recipe.config.train))
    stepper = Stepper(trainer.state, trainer.accelerator, trainer.stopper)
    stream = trainer.batches().stream(trainer.accelerator.device)
    return lambda: stepper(next(stream)), trainer
