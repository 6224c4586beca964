"""What trades between speed and exactness on a device: compilation, TF32, deterministic kernels and the allocator."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from .config import TrainConfig

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h
KEPT_BYTES, LARGEST_REUSED = 2**30, 2**25
MOST_VARIANTS = 32  # of one layer's code: by width, with and without gradients, and for a size of 1


def configure(settings: TrainConfig, device: torch.device) -> None:
    if settings.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS's own condition for repeating its bits
    if settings.deterministic != torch.are_deterministic_algorithms_enabled():  # the call imports the compiler
        torch.use_deterministic_algorithms(settings.deterministic)
    if device.type == "cuda":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = settings.tf32
    elif platform.libc_ver()[0] == "glibc":
        # By default a step's freed activations go back to the kernel, and the next step faults each page in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)


def compile_blocks(model: nn.Module) -> None:
    """In place, for all sizes at once. Repeated blocks share their code, and the glue between them stays Python."""
    torch._dynamo.config.recompile_limit = MOST_VARIANTS
    for block in list(_blocks(model)) or _runnable(model):
        block.compile(dynamic=True)


def uncompiled(model: nn.Module) -> AbstractContextManager[None]:
    """So that evaluation compiles nothing more, and gives what `launcher eval` does."""
    is_compiled = any(module._compiled_call_impl for module in model.modules())
    return torch.compiler.set_stance("force_eager") if is_compiled else nullcontext()


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        is_block = isinstance(module, nn.ModuleList) and _has_forward(child) and any(True for _ in child.children())
        yield from [child] if is_block else _blocks(child)


def _runnable(module: nn.Module) -> list[nn.Module]:
    return [module] if _has_forward(module) else [one for child in module.children() for one in _runnable(child)]


def _has_forward(module: nn.Module) -> bool:
    return type(module).forward is not nn.Module.forward
