"""Sets up Accelerate for however we were launched, and lets the processes talk."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, GradScalerKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import GradientAccumulationPlugin
from threadpoolctl import threadpool_limits
from torch import distributed

from . import acceleration, slurm
from .config import TrainConfig
from .console import log, progress
from .errors import RunError, UserError

T = TypeVar("T")
R = TypeVar("R")


def start(settings: TrainConfig) -> Accelerator:
    slurm.export_ranks()
    world = int(os.environ.get("WORLD_SIZE", 1))
    if int(os.environ.get("RANK", 0)):
        log.setLevel(logging.ERROR)
    device = _choose_device(settings.device, world)
    precision = _choose_precision(settings.precision, device)
    if os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true":
        raise UserError("DeepSpeed is not supported. Launch without --use_deepspeed.")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    acceleration.configure(settings, device)
    # Accelerate keeps its first settings for the life of a process, and Python may start several runs.
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="no" if precision == "fp32" else precision,
        # The loop divides by the true count, so `backward` must not divide by a number from the environment.
        gradient_accumulation_plugin=GradientAccumulationPlugin(num_steps=1),
        kwargs_handlers=[
            # Also keeps DDP from reordering its buckets after one step, which would change the bits on resume.
            DistributedDataParallelKwargs(find_unused_parameters=True),
            # Gradients are of sums, and so far larger than the usual scale expects.
            GradScalerKwargs(init_scale=2.0**8),
        ],
    )
    if accelerator.num_processes != world:
        raise RunError(f"WORLD_SIZE is {world}, but Accelerate joined {accelerator.num_processes} processes.")
    if device.type == "cpu" or device.index is not None:
        accelerator.state.device = device  # not `cpu:0`, which safetensors rejects
    settings.precision = precision  # type: ignore[assignment]  # so that a run's config says what `auto` became
    return accelerator


def set_threads(count: int) -> None:
    """For torch, and for the linear algebra of NumPy and SciPy, which keep pools of their own."""
    threadpool_limits(count, user_api="blas")
    torch.set_num_threads(count)


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def gather(value: T) -> list[T]:
    """Every process's value, by rank, on every process."""
    values = [value] * world_size()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def copy_buffers_from_main(model: torch.nn.Module) -> None:
    """Batch statistics differ between processes, and the first's are the ones that are saved."""
    if world_size() > 1:
        for buffer in model.buffers():
            distributed.broadcast(buffer, 0)


def on_main(work: Callable[[], T]) -> T:
    """Runs `work` on the first process. All get its result, or the error that it told the user of."""
    result, error = None, None
    if rank() == 0:
        try:
            result = work()
        except (RunError, OSError) as raised:
            error = raised
    shared_result: Any
    shared_result, shared_error = gather((result, error))[0]
    if shared_error is not None:
        raise shared_error
    return shared_result


def share(work: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
    """`[work(item) for item in items]`, divided among the processes. All must call it, and all get every result."""
    parts = gather([work(item) for item in progress(items[rank() :: world_size()], label)])
    return [parts[index % len(parts)][index // len(parts)] for index in range(len(items))]


def _choose_device(name: str, world: int) -> torch.device:
    name = name.strip().lower()
    gpu = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        forced_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
        # Apple's GPU is taken only on request: it has no float64, and no backend for several processes.
        return torch.device("cpu") if gpu is None or forced_cpu or gpu.type == "mps" else gpu
    try:
        device = torch.device((gpu or "cuda") if name == "gpu" else name)
    except RuntimeError:
        raise UserError(f"train.device cannot be '{name}'. Choose auto, cpu, gpu or a device such as cuda:0.") from None
    if device.type == "cpu":
        return torch.device("cpu")
    if gpu is None or device.type != gpu.type or (device.index or 0) >= torch.accelerator.device_count():
        raise UserError(f"train.device is {name}, and this machine has no such GPU. Set train.device=auto or cpu.")
    if device.index is not None and world > 1:
        raise UserError(f"train.device={name} would put all {world} processes on one GPU. Set it to {device.type}.")
    return device


def _choose_precision(name: str, device: torch.device) -> str:
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION")
    if name == "auto" and launched:
        name = "fp32" if launched == "no" else launched
    elif name == "auto":
        name = "bf16" if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    elif launched not in (None, "no", name):
        log.warning(f"train.precision={name} overrules --mixed_precision {launched}.")
    if name not in ("fp32", "bf16", "fp16"):
        raise UserError(f"--mixed_precision {name} is not supported. Choose from: no, bf16, fp16.")
    if name == "fp16" and device.type == "cpu":
        raise UserError("fp16 needs a GPU, and this run is on the CPU. Set train.precision=bf16 or fp32.")
    return name
