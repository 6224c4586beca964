"""Whether the engine's cost per step, its memory and its time to resume grow with the number of steps taken.

python benchmarks/engine_growth.py

This file is also the trivial recipe that it trains.
"""

import json
import statistics
import tempfile
from pathlib import Path

import torch
from commands import launch

from launcher import Mean, Recipe

LENGTHS = (10_000, 100_000)
SETTINGS = ["train.batch_size=4", "train.threads=1", "log.every=10", "checkpoint.every=1000", "eval.every=1000"]


class Line(Recipe):
    def build_model(self):
        return torch.nn.Linear(1, 1)

    def training_set(self):
        return torch.linspace(-1, 1, 100)[:, None]

    def evaluation_sets(self, split, quick):
        return {"line": torch.linspace(-2, 2, 8)[:, None]}

    def loss(self, model, batch, draws):
        return Mean.of((model(batch) - 2 * batch) ** 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        figures = {}
        for steps in LENGTHS:
            _, memory = launch(
                "train", "--recipe", __file__, "--run-dir", f"{scratch}/{steps}", f"train.steps={steps}", *SETTINGS
            )
            last_rows = Path(scratch, str(steps), "metrics.jsonl").read_text().splitlines()[-500:]
            step_seconds = statistics.median(json.loads(row)["perf/step_seconds"] for row in last_rows)
            figures[steps] = f"{1000 * step_seconds:.2f} ms a step at the end, {memory:.0f} MB"
        resumes = {steps: [] for steps in LENGTHS}
        for more in range(1, 4):
            for steps in LENGTHS:
                resumes[steps].append(launch("resume", f"{scratch}/{steps}", f"train.steps={steps + more}")[0])
    for steps in LENGTHS:
        print(f"{steps:>7,} steps: {figures[steps]}, {statistics.median(resumes[steps]):.1f} CPU s to resume and step")
