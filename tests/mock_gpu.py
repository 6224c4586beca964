"""A device that computes on the CPU by CUDA's rules: which tensors may meet, what autocast casts, and what waits."""

import re
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
import warm
from accelerate import accelerator
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from launcher import devices
from launcher.cli import main
from launcher.step import Stepper
from launcher.trackers import Curves

aten = torch.ops.aten
COPIES = (aten._to_copy, aten.copy_)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
CHECKED = (aten._linalg_svd, aten._linalg_eigh, aten._linalg_check_errors)  # they read whether the solver converged
UNREPEATABLE = re.compile(r"(grid_sampler|reflection_pad|adaptive_).*backward|nll_loss2d_forward|histc|put_")
READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
waits = Counter()


def run(*commands):
    """Runs `launcher` commands on a machine with this GPU, and returns the waits of their training steps."""
    with ProcessPoolExecutor(1, warm.SERVER) as pool:  # torch cannot forget a backend
        return pool.submit(_serve, commands).result(warm.PATIENCE)


class Backend(backend_registration._DummyBackendModule):
    def manual_seed(self, seed):
        pass

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        remote = cls._make_wrapper_subclass(cls, values.shape, device="mock:0", **layout)
        remote.held = values
        return remote

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert a tensor on the GPU to numpy")
        return self.detach().cpu().numpy()


def _run(function, args, kwargs):
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
    target, packet = kwargs.get("device"), function.overloadpacket
    is_remote = any(isinstance(one, Remote) for one in tensors)
    stays = target.type == "mock" if target else is_remote
    if not is_remote and not stays:
        return function(*args, **kwargs)
    if torch.are_deterministic_algorithms_enabled() and UNREPEATABLE.match(packet.__name__):
        raise RuntimeError(f"{function} has no deterministic implementation")
    if packet in COPIES:
        is_queued = kwargs.get("non_blocking") or args[2:] == (True,)
        is_waiting = not is_queued and (stays != is_remote or len({one.device for one in tensors}) > 1)
    else:
        indices = [one for one in args[1] if one is not None] if packet in INDEXING else []
        if indices and args[0].is_cpu:
            raise RuntimeError(f"{function}: a tensor on the CPU is indexed from the GPU")
        local = [one for one in tensors if one.is_cpu and one.ndim and all(one is not index for index in indices)]
        if local and not target:
            raise RuntimeError(f"{function}: expected all tensors on one device, and found the CPU and the GPU")
        is_reading = packet in CHECKED or (READING & set(function.tags) and kwargs.get("output_size") is None)
        is_waiting = any(one.is_cpu or one.dtype == torch.bool for one in indices) if indices else is_reading
    if is_waiting:
        _note_wait()
    originals = {id(getattr(one, "held", one)): one for one in tensors}
    args, kwargs = tree_map(lambda one: one.held if isinstance(one, Remote) else one, (args, kwargs))
    result = function(*args, **kwargs | ({"device": torch.device("cpu")} if target else {}))

    def wrap(one):
        if not isinstance(one, torch.Tensor):
            return one
        if function._schema.is_mutable and id(one) in originals:
            return originals[id(one)]
        return Remote(one) if stays else one

    return tree_map(wrap, result)


def _note_wait():
    """Under the innermost function that is neither torch's nor this file's, if a step is being taken."""
    stack = [frame.f_code for frame, _ in traceback.walk_stack(None)]
    if Stepper.__call__.__code__ in stack:
        ours = (code for code in stack if not code.co_filename.startswith((*torch.__path__, __file__)))
        waits[next(code.co_name for code in ours if code.co_name.isidentifier())] += 1


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})


def _autocast(function, rule, *args, **kwargs):
    floats = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Remote) and one.is_floating_point()]
    is_wide = rule != "LOWER_PRECISION_FP" and (rule != "PROMOTE" or any(one.itemsize > 2 for one in floats))
    dtype = torch.float32 if is_wide else torch.get_autocast_dtype("mock")
    cast = {id(one) for one in floats if one.dtype != torch.float64}
    with torch.autocast("mock", enabled=False):
        args, kwargs = tree_map(lambda one: one.to(dtype) if id(one) in cast else one, (args, kwargs))
        return function(*args, **kwargs)


def _cuda_autocast_rules():
    """From the lists that torch itself is built with. The CPU's are others."""
    header = Path(torch.__file__).with_name("include").joinpath("ATen", "autocast_mode.h").read_text()
    for rule in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        listed = header.split(f"#define AT_FORALL_{rule}(_)")[1].split("\n\n")[0]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", listed):
            yield getattr(getattr(aten, name), overload or "default"), rule


def _empty(size, stride, dtype=None, **_):
    return Remote(torch.empty_strided(size, stride, dtype=dtype))


def _serve(commands):
    Curves._draw = lambda _: None  # as in conftest.py
    backend_registration._setup_privateuseone_for_python_backend("mock", Backend())
    kernels, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    # `torch.tensor` and a list of indices reach the device below any mode.
    kernels.impl("empty_strided", _empty, "PrivateUse1")
    kernels.impl("_copy_from", lambda source, to, *_: _run(aten.copy_.default, (to, source), {}), "PrivateUse1")
    for function, rule in _cuda_autocast_rules():
        kernels.impl(function, partial(_autocast, function, rule), "AutocastPrivateUse1")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    accelerator.get_grad_scaler = lambda _, **options: torch.amp.GradScaler("mock", **options)
    torch.Tensor.pin_memory, devices.PINNING = lambda self: self, ("mock",)
    with torch.autograd.set_multithreading_enabled(False), Operations():
        for command in commands:
            sys.argv = ["launcher", *map(str, command)]
            try:
                main()
            except SystemExit as ending:
                assert not ending.code, command
    return waits
