"""A step of each recipe's `default` on a GPU, in each precision: its time and its peak memory."""

import sys

import torch

from launcher import profiling, training
from launcher.console import columns, quiet
from launcher.lookup import installed

# Less data than the presets', since making it is no part of a step.
SMALL = {
    "meshgraphnet": ["data.embedded={train: 4, val: 0, test: 0, frames: 20}"],
    "splat": ["data.embedded.train=8"],
    "fold": ["data.embedded=50"],
}
VARIANTS = {
    "fp32": ["train.precision=fp32"],
    "tf32": ["train.precision=fp32", "train.tf32=true"],
    "bf16": ["train.precision=bf16"],
}


def measure(name, variant, device):
    recipe = training.configure(name, [], [f"train.device={device}", *SMALL.get(name, []), *VARIANTS[variant]])
    with quiet():
        (report,) = profiling.profile(recipe, steps=10, warmup=3, functions=None, trace=None)
    times = {f"{part}, ms": 1e3 * seconds for part, seconds in report["seconds"].items()}
    return {"recipe": name, "precision": variant, **times, "peak MB": (report["device_peak_bytes"] or 0) // 10**6}


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("Skipped: there is no CUDA GPU.")
        sys.exit()
    print(torch.cuda.get_device_name())
    print(columns([measure(name, variant, "cuda") for name in installed() for variant in VARIANTS]))
